# yaml-language-server: $schema=recipe.schema.json
# Science questions with options, from ARC.
# Hardware: one GPU of 80 GB, with the vllm extra: rewardsmith train --config recipes/multiple_choice.yaml
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
dataset_name: allenai/ai2_arc
dataset_prompt_column: question
dataset_config: ARC-Challenge
dataset_choices_column: choices
system_prompt: Think inside <think> </think> tags. Then give the right option's letter inside <answer> </answer> tags.

rewards:
  accuracy: 1.0
  format: 0.1

use_vllm: true
vllm_max_model_length: 1024
max_prompt_length: 512
max_completion_length: 512
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 4
learning_rate: 1e-6
max_steps: 200

save_steps: 50
save_total_limit: 2
output_dir: runs/multiple_choice
