"""Read a recipe's YAML, apply overrides, and check the keys that are not TRL's. Start at load.py."""
