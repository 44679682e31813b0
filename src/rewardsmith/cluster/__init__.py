"""Arithmetic about batches and processes."""
