"""Train with TRL's trainers, and load saved models for `eval` and `filter`. Start reading at run.py."""
