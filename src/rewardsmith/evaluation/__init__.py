"""What a model or a run achieves under a recipe: held-out figures, pass rates, and replay. None of it needs torch."""
