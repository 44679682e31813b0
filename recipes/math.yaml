# yaml-language-server: $schema=recipe.schema.json
# Competition mathematics, with all weights trained.
# Hardware: one node of 8 x 80 GB, with the vllm and embeddings extras: sbatch slurm/train.slurm
# It loads against TRL, but has not been run on a GPU.
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
dataset_name: open-r1/OpenR1-Math-220k
dataset_prompt_column: problem
dataset_test_name: HuggingFaceH4/MATH-500
system_prompt: Reason in steps inside <think> </think> tags. Then give only the result inside <answer> </answer> tags.

rewards:
  accuracy: 1.0
  # Similar text is often another number, so this only favours the gold's way of writing a right answer.
  embedding_similarity: {weight: 0.1, requires: accuracy}
  format: 0.1
  # A completion that is cut off has no answer, so it is wrong. This discourages running on before that point.
  soft_overlong_punishment: 0.2

use_vllm: true
vllm_max_model_length: 3072
max_prompt_length: 1024
max_completion_length: 2048
num_generations: 16
per_device_train_batch_size: 8
gradient_accumulation_steps: 8
learning_rate: 1e-6
warmup_steps: 20
max_steps: 1000

save_steps: 50
save_total_limit: 2
output_dir: runs/math
