# yaml-language-server: $schema=recipe.schema.json
# Python problems judged by their tests. For your own data, set dataset_name and dataset_prompt_column;
# docs/code.md lists the forms that its tests may take.
# Hardware: one GPU of 80 GB, with the vllm extra: rewardsmith train --config recipes/code.yaml
# It has run only on a CPU, for a few steps, with a 135M model, other data and --use_vllm false.
model_name_or_path: Qwen/Qwen2.5-Coder-1.5B-Instruct
dataset_name: open-r1/verifiable-coding-problems-python
dataset_prompt_column: problem_statement
system_prompt: |-
  Plan in numbered steps inside <think> </think> tags. Then give the whole program in one ```python fence, inside
  <answer> </answer> tags.

rewards:
  code_execution: {weight: 1.0, timeout_s: 4}
  code_format: 0.1
  reasoning_structure: {weight: 0.1, requires: code_execution}

use_vllm: true
vllm_max_model_length: 2560
max_prompt_length: 1536
max_completion_length: 1024
num_generations: 8
per_device_train_batch_size: 8
gradient_accumulation_steps: 8
learning_rate: 2e-6
max_steps: 500

save_steps: 50
save_total_limit: 2
output_dir: runs/code
