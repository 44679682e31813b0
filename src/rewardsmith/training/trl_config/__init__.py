"""From a recipe's remaining keys to TRL's config objects. `keys.py` checks them, and `build.py` builds the objects."""
