"""Take problems, play episodes, and score them. Every command that runs a model does so here. Start at groups.py."""
