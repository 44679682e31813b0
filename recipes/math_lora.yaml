# yaml-language-server: $schema=recipe.schema.json
# Word problems, with a LoRA adapter.
# Hardware: one GPU of 24 GB, with the vllm extra: rewardsmith train --config recipes/math_lora.yaml
# It loads against TRL, but has not been run on a GPU.
extends: math.yaml
dataset_name: openai/gsm8k
dataset_config: main
dataset_prompt_column: question
dataset_test_name: null

rewards:
  embedding_similarity: off

dtype: bfloat16
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: all-linear

vllm_max_model_length: 1024
max_prompt_length: 256
max_completion_length: 768
num_generations: 8
learning_rate: 1e-5
max_steps: 500
output_dir: runs/math_lora
