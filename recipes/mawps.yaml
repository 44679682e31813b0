# yaml-language-server: $schema=recipe.schema.json
# MAWPS word problems on a CPU. Pass --dataset_name a folder with train.jsonl and test.jsonl, whose rows hold a
# `question` and an `answer`.
extends: quickstart.yaml
dataset_name: data/mawps

# A group in which every answer is wrong turns any length penalty into a full-size advantage. Most groups are like
# that here, and with the penalties the model learns to guess a bare number.
rewards:
  soft_overlong_punishment: off
  repetition_penalty: off

scale_rewards: group
max_completion_length: 32
max_steps: 60
output_dir: runs/mawps
