# yaml-language-server: $schema=recipe.schema.json
# Teaches a chat model to think before it answers, without looping. Nothing here checks that an answer is right, so a
# KL term holds it near the model that it started as.
# Hardware: one GPU of 80 GB, with the vllm extra: rewardsmith train --config recipes/instruction.yaml
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
dataset_name: trl-lib/ultrafeedback-prompt
system_prompt: Think inside <think> </think> tags. Then reply inside <answer> </answer> tags.

rewards:
  format: 1.0
  tag_count: 0.25
  repetition_penalty: {weight: 0.5, ngram_size: 4}

use_vllm: true
vllm_max_model_length: 1536
max_prompt_length: 512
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
