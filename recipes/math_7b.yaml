# yaml-language-server: $schema=recipe.schema.json
# A 7B model on several nodes, one of which generates.
# Hardware: 3 nodes of 8 x 80 GB, with the vllm and deepspeed extras:
#   sbatch --nodes=3 slurm/train.slurm --config recipes/math_7b.yaml --accelerator zero3
# It loads against TRL, but has not been run on a GPU.
extends: math.yaml
model_name_or_path: Qwen/Qwen2.5-7B-Instruct

rewards:
  embedding_similarity: off

vllm_mode: server
vllm_max_model_length: 5120
max_completion_length: 4096
per_device_train_batch_size: 4
save_steps: 25
output_dir: runs/math_7b
