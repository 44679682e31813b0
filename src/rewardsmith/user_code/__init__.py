"""Load and call code that a user wrote: a reward function, a tool or an environment."""
