"""The checks of `rewardsmith check` that need no torch: rows, golds, prompts and the plan. Training runs them too."""
