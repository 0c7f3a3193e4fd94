"""The public classes, `Pool` and `Executor`, and what their methods return."""
