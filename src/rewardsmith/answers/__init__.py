"""Find a completion's final answer, and decide whether it equals a gold. Start at `matching.py`."""
