# yaml-language-server: $schema=recipe.schema.json
# Teaches a 135M model to answer questions about a shop's database in SQL. It needs no GPU.
# For Spider or BIRD, name its questions as dataset_name, and its folder of SQLite files as `databases`.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/sql
system_prompt: Reply with one SQL query, and nothing else.

rewards:
  sql: {databases: data/sql}

max_completion_length: 24
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
gradient_checkpointing: false
learning_rate: 2e-5
max_steps: 30

save_steps: 10
save_total_limit: 1
output_dir: runs/sql
