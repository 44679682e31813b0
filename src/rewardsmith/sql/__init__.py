"""Run SQL on a row's SQLite database, read-only and in the sandbox. `inside.py` is the part that runs there."""
