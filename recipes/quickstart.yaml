# yaml-language-server: $schema=recipe.schema.json
# Teaches a 135M model one-step word problems. It needs no account, GPU or data download.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/quickstart
dataset_prompt_column: question
system_prompt: Solve the problem in one short sentence that ends with the number.

# With a length penalty too, so small a model may learn to guess a bare number.
rewards:
  accuracy: 1.0
  repetition_penalty: 0.2

max_completion_length: 24
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
learning_rate: 2e-5
max_steps: 40

save_steps: 10
save_total_limit: 1
output_dir: runs/quickstart
