"""The runtime of a worker process. It starts with as little of the standard library as it can.

`main.Worker.serve` reads a task's frame and takes its ticket. `runner.Runner.run` has the `Loader`
unpickle the task, calls it, and writes its result to the `Channel`. Meanwhile the thread in
`control` answers the pool's questions about the task, and passes on a cancellation.
"""
