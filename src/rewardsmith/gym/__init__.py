"""Generate and grade the tasks of the package reasoning-gym. `inside.py` is the part that runs in the sandbox."""
