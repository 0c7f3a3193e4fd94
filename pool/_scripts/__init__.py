"""Keeps each worker's copy of a script's code and globals up to date."""
