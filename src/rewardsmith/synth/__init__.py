"""Write a standalone verifier file from a data set's reference answers. Start at `synthesis.py`."""
