"""Take a loaded recipe to the point where it can grade: open its data, and supply its verifiers."""
