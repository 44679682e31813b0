# yaml-language-server: $schema=recipe.schema.json
# Teaches a 135M model to call three tools, on a CPU. The verifier has no `path`, so it is synthesized from the data's
# `output` column at start-up, and saved as verifiers/correct.py in output_dir.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/tool_calls
system_prompt: Reply with one JSON tool call.

rewards:
  correct: {type: verifier}
  # A first step for a model that rarely gets the whole call right.
  well_formed: {type: verifier, shape_only: true, weight: 0.2}

max_completion_length: 24
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 2
gradient_checkpointing: false
learning_rate: 2e-5
max_steps: 12

save_steps: 6
save_total_limit: 1
output_dir: runs/tool_calls
