"""Train with TRL's GRPO trainers, and load saved models for `eval` and `filter`. Start reading at run.py."""

import gc

# The stack makes many objects that live for ever. Searching them for cycles would take a third of the start-up.
gc.disable()
try:
    from transformers import Trainer  # noqa: F401
finally:
    gc.freeze()
    gc.enable()
