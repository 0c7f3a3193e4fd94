"""Small values that every layer shares, and the checks of those that callers pass."""
