"""The folder that a training run writes: what it holds, how a run resumes from it, and the guards that watch it."""
