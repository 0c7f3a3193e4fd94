"""`python -m benchmarks [--write] [group ...]`. Run nothing else on the machine meanwhile."""

GROUPS = {
    "tiny": "calls",
    "uvloop": "calls",
    "trio": "calls",
    "real": "calls",
    "medium": "payloads",
    "large": "payloads",
    "moves": "payloads",
    "stall": "payloads",
    "recovery": "recovery",
    "batches": "batches",
    "scaling": "scaling",
    "idle": "scaling",
    "overload": "scaling",
    "overhead": "overhead",
    "responsiveness": "responsiveness",
    "dask": "dask_cluster",
}


def main():
    # Imported here: most peers import this module again in every worker that they start.
    import argparse
    import importlib

    import anyio

    from . import report

    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    for name in arguments.groups or GROUPS:
        group = getattr(importlib.import_module(f"benchmarks.{GROUPS[name]}"), name)
        backend = "trio" if name == "trio" else "asyncio"
        options = {"use_uvloop": True} if name == "uvloop" else {}
        rows = anyio.run(group, backend=backend, backend_options=options)
        if arguments.write:
            report.write({name: rows})


if __name__ == "__main__":
    main()
