"""The runtime of a worker process. It starts with as little of the standard library as it can."""
