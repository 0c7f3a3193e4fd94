"""Moves bytes between a pool and a worker. Both sides use the same code."""
