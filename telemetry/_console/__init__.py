"""The `glasspool` command, and the part of a program that answers it."""
