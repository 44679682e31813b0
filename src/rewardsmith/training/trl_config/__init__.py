"""Turn the keys of a recipe that are TRL's into its config objects. `keys.py` reads them, and `build.py` builds."""
