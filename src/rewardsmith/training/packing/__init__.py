"""TRL's loss pass with less compute: no row that carries no gradient, little or no padding, and each prompt once.

`plan.py` decides what a run gets, `micro_batches.py` arranges its rows as `balancing.py` assigns them, and `forward.py`
runs the model on them.
"""
