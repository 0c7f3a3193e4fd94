"""Runs at the start of a frozen program, in the namespace of its script."""


def _glasspool_hook() -> None:
    from glasspool._worker.programs import run_if_asked

    run_if_asked()


def _glasspool_imports() -> None:
    """Never called. It shows PyInstaller the modules that the programs' source names."""
    import multiprocessing.resource_tracker  # noqa: F401

    import glasspool._worker.template  # noqa: F401


_glasspool_hook()
del _glasspool_hook, _glasspool_imports
