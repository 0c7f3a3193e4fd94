"""Carries out the scheduler's decisions on an event loop."""
