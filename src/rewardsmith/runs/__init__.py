"""The run folder: what it holds, and how a run picks up from it."""
