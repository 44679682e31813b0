"""Estimate what a run needs of each GPU's memory, and find the smallest change that fits. Start at estimate.py."""
