"""Environments give an episode its prompt, and reply to the model's turns."""
