"""Launch training and its vLLM server on one machine or under SLURM, and stop them cleanly. Start at plan.py."""
