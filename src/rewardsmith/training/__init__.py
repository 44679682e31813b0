"""Training: the only code that imports torch, TRL or accelerate. Start reading at run.py."""
