# yaml-language-server: $schema=recipe.schema.json
# IOI subtasks in C++: 2020 to 2023 to train on, and 2024 held out. Their tests come from open-r1/ioi-test-cases, which
# is downloaded at start-up. The subtasks that hold only the samples are left out.
# Hardware: as for codeforces.yaml.
# It loads against TRL, but has not been run on a GPU.
extends: codeforces.yaml
dataset_name: open-r1/ioi
dataset_config: default
dataset_prompt_column: problem

rewards:
  codeforces: off
  ioi: 1.0
  code_format: {weight: 0.1, language: cpp}

vllm_max_model_length: 14336
max_prompt_length: 6144
max_steps: 200
output_dir: runs/ioi
