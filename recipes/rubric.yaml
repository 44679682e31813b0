# yaml-language-server: $schema=recipe.schema.json
# Teaches a 135M model to answer complaints, graded on a rubric by a small local judge. It needs no account or GPU.
# For a real task, name a larger judge and its `endpoint`, and remove `prompt`.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/rubric
system_prompt: You work in a shop's customer service. Reply in two short sentences.

rewards:
  reply:
    type: llm_judge
    model: google/flan-t5-base
    rubric: ["Does the response contain an apology?"]
    rubric_column: rubric
    # So small a judge confuses the request with the response, so it is shown the response alone.
    prompt: "{response}\n{criterion}"
    role: correctness  # Accuracy is the share of replies that meet every criterion.
  repetition_penalty: 0.2

max_completion_length: 32
num_generations: 8
per_device_train_batch_size: 16
gradient_accumulation_steps: 1
gradient_checkpointing: false
learning_rate: 2e-5
max_steps: 20
eval_samples: 2

save_steps: 10
save_total_limit: 1
output_dir: runs/rubric
