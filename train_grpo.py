"""What accelerate launches: `accelerate launch train_grpo.py --config recipe.yaml [--key value ...]`."""

import sys

from rewardsmith.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
