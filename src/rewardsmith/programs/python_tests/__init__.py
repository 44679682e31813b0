"""Tests that are written in Python: scripts of asserts, and pytest or unittest files.

`reading.py` turns a row's source into a `PythonSuite` (`suite.py`), which runs it through `inside/test_side.py`.
"""
