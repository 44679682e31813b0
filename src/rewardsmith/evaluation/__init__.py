"""Measure a model or a run under a recipe: held-out metrics, pass rates, and replay. None of it needs torch."""
