# yaml-language-server: $schema=recipe.schema.json
# MAWPS word problems on a CPU. Pass --dataset_name a folder with train.jsonl and test.jsonl, whose rows hold a
# `question` and an `answer`.
extends: quickstart.yaml
dataset_name: data/mawps

# Scaled by group, a penalty would be a full-size advantage wherever every answer is wrong, as most are here.
rewards:
  repetition_penalty: off

scale_rewards: group
max_completion_length: 32
gradient_checkpointing: false
max_steps: 60
output_dir: runs/mawps
