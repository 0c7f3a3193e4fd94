"""Starts and ends workers: one protocol, and a folder for each place where they can run."""
