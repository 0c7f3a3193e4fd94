"""Carries out the scheduler's decisions on an event loop.

`Driver.submit` gives a `Call` to the scheduler, which has `Packing.pack` pickle it and
`Connection.send` buffer it. `Driver.settle` writes it to the worker. The answer reaches
`Connection.received` and then the scheduler, which puts the ended call in its outbox. From there,
`settle` publishes `task:finished` and wakes the caller.
"""
