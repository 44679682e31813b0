# yaml-language-server: $schema=recipe.schema.json
# Teaches a 135M model to work out word problems with large numbers by running Python. It needs no GPU.
# To see it do without the tool, add: --tools.python off --output_dir runs/no_tool
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/python_tool
system_prompt: Solve the problem.

tools:
  python: {timeout_s: 2}
max_turns: 2
max_tool_output: 100

rewards:
  accuracy: 1.0

max_completion_length: 40
max_episode_length: 200
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
gradient_checkpointing: false
learning_rate: 2e-5
max_steps: 30

save_steps: 10
save_total_limit: 1
output_dir: runs/python_tool
