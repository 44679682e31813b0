"""The code that runs tests inside a sandbox. It imports no other part of rewardsmith, and a worker preloads it.

`test_side.py` runs a row's Python tests. They reach the program through `apart.py`, where it has a process of its own
(`program.py`), or directly, under the guard of `vetting.py` and `tampering.py`. A dry run has a `stand_in.py` instead.
"""
