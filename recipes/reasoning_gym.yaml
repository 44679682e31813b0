# yaml-language-server: $schema=recipe.schema.json
# Puzzles that reasoning-gym generates, so that no data is downloaded.
# Hardware: one GPU of 80 GB, with the vllm and reasoning-gym extras.
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
datasets:
  - {name: reasoning-gym, config: countdown, size: 2000, options: {min_numbers: 3, max_numbers: 4}}
  - {name: reasoning-gym, config: leg_counting, size: 2000}
system_prompt: Think inside <think> </think> tags. Then give only the result inside <answer> </answer> tags.

rewards:
  reasoning_gym: 1.0
  format: 0.1

use_vllm: true
vllm_max_model_length: 1536
max_prompt_length: 512
max_completion_length: 1024
num_generations: 8
per_device_train_batch_size: 8
gradient_accumulation_steps: 8
learning_rate: 1e-6
max_steps: 400

save_steps: 50
save_total_limit: 2
output_dir: runs/reasoning_gym
