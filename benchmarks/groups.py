"""Every group of rows, and how to run one."""

import importlib

import anyio

# Each group is the async function of that name in the given module, and returns its rows.
GROUPS = {
    "tiny": "calls",
    "uvloop": "calls",
    "trio": "calls",
    "alone": "own_process",
    "script": "own_process",
    "real": "real_tasks",
    "service": "service",
    "medium": "payloads",
    "large": "payloads",
    "moves": "payloads",
    "stall": "payloads",
    "values": "values",
    "startup": "startup",
    "recovery": "recovery",
    "preload": "preload",
    "maps": "batches",
    "batches": "batches",
    "scaling": "scaling",
    "idle": "scaling",
    "overload": "scaling",
    "model": "model",
    "overhead": "overhead",
    "responsiveness": "responsiveness",
    "dask": "dask_cluster",
}


def run(name):
    group = getattr(importlib.import_module(f"benchmarks.{GROUPS[name]}"), name)
    backend = "trio" if name == "trio" else "asyncio"
    options = {"use_uvloop": True} if name == "uvloop" else {}
    rows = anyio.run(group, backend=backend, backend_options=options)
    return [row for row in rows if row.samples]
