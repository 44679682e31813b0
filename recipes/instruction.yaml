# yaml-language-server: $schema=recipe.schema.json
# Teaches a chat model to follow instructions that a program can check, on Ai2's training prompts. Nothing here checks
# that it also does the task, so a KL term holds it near the model that it started as. A judge as a gate is safer.
# Hardware: one GPU of 80 GB, with the vllm extra: rewardsmith train --config recipes/instruction.yaml
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
dataset_name: allenai/IF_multi_constraints_upto5
dataset_prompt_column: messages

rewards:
  ifeval: 1.0

use_vllm: true
vllm_max_model_length: 2048
max_prompt_length: 1024
max_completion_length: 1024
num_generations: 8
per_device_train_batch_size: 8
gradient_accumulation_steps: 8
beta: 0.04
learning_rate: 1e-6
max_steps: 200

save_steps: 50
save_total_limit: 2
output_dir: runs/instruction
