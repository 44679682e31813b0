# yaml-language-server: $schema=recipe.schema.json
# Codeforces problems in C++ and Python. Most rows have only a few official tests: download the generated ones, and
# name their folder below or in CF_TESTS_FOLDER. docs/contests.md has the command.
# Hardware: 3 nodes of 8 x 80 GB, with the vllm and deepspeed extras:
#   sbatch --nodes=3 slurm/train.slurm --config recipes/codeforces.yaml --accelerator zero3
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-Coder-7B-Instruct
dataset_name: open-r1/codeforces
dataset_config: verifiable-prompts
system_prompt: |-
  Reason inside <think> </think> tags. Then give the whole program in one code fence that names its language, inside
  <answer> </answer> tags.

rewards:
  codeforces: {weight: 1.0, scoring: weighted_sum}  # add: tests_folder: path/to/generated_tests
  code_format: 0.1
  # A completion that is cut off has no program, so it is wrong. This discourages running on before that point.
  soft_overlong_punishment: 0.2

use_vllm: true
vllm_mode: server
vllm_max_model_length: 10240
max_prompt_length: 2048
max_completion_length: 8192
num_generations: 16
per_device_train_batch_size: 2
gradient_accumulation_steps: 32
learning_rate: 1e-6
max_steps: 500

eval_max_prompts: 100
save_steps: 25
save_total_limit: 2
output_dir: runs/codeforces
