# yaml-language-server: $schema=recipe.schema.json
# Natural Questions, whose answers are names, dates and numbers with several aliases.
# Hardware: one GPU of 80 GB, with the vllm extra: rewardsmith train --config recipes/short_answer.yaml
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
dataset_name: google-research-datasets/nq_open
dataset_prompt_column: question
system_prompt: Think inside <think> </think> tags. Then give a short answer inside <answer> </answer> tags.

rewards:
  short_answer: 1.0
  format: 0.1

use_vllm: true
vllm_max_model_length: 768
max_prompt_length: 256
max_completion_length: 512
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 4
learning_rate: 1e-6
max_steps: 400

save_steps: 50
save_total_limit: 2
output_dir: runs/short_answer
