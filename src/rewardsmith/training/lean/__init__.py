"""TRL's update, with less compute. Start at `trainer.py`."""
