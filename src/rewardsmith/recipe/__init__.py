"""Recipes: reading the YAML, applying overrides, and checking our own keys."""
