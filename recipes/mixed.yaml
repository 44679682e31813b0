# yaml-language-server: $schema=recipe.schema.json
# Mathematics and code in one run. The verifier is synthesized from the mathematics' answers at start-up.
# Hardware: one node of 8 x 80 GB, with the vllm extra: sbatch slurm/train.slurm --config recipes/mixed.yaml
# It loads against TRL, but has not been run on a GPU.
extends: math.yaml
dataset_test_name: null
datasets:
  - {name: openai/gsm8k, config: main, prompt_column: question, task: math, share: 1}
  - name: open-r1/verifiable-coding-problems-python
    prompt_column: problem_statement
    task: code
    share: 1
    system_prompt: |-
      Plan in numbered steps inside <think> </think> tags. Then give the whole program in one ```python fence, inside
      <answer> </answer> tags.

rewards:
  accuracy: off
  embedding_similarity: off
  correct: {type: verifier, column: answer, tasks: [math]}
  code_execution: {timeout_s: 4, tasks: [code]}
  reasoning_structure: {weight: 0.1, requires: correct, tasks: [math]}
  code_reasoning: {type: reasoning_structure, weight: 0.1, requires: code_execution, tasks: [code]}
  format: 0.1
  repetition_penalty: {weight: 0.2, ngram_size: 8}

vllm_max_model_length: 3584
max_prompt_length: 1536
output_dir: runs/mixed
