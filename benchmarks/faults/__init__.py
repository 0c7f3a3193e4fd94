"""Puts glasspool and its peers through the same faults, and reports what each does."""
