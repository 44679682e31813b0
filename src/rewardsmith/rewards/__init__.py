"""The reward modules, their registry, and the signal that sums them."""
