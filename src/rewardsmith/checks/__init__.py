"""Find what would waste a run: before it starts, in its rewards, and while it trains."""
