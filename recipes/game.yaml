# yaml-language-server: $schema=recipe.schema.json
# A 135M model plays a guessing game, with three tries. It needs no GPU.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/game

environment: game.py:GuessTheNumber
max_turns: 3

rewards:
  environment: 1.0

max_completion_length: 36
max_episode_length: 128
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
gradient_checkpointing: false
learning_rate: 1e-5
max_steps: 30

save_steps: 10
save_total_limit: 1
output_dir: runs/game
