"""Check whether a response follows verifiable instructions: IFEval's 25, and the 29 that Ai2 adds for training."""
