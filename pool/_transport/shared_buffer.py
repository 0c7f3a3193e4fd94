"""Memory that crosses between processes without a copy."""

from __future__ import annotations

import os

from .._lazy import public
from .._platform import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from collections.abc import Callable
    from typing import NoReturn


class Descriptor:
    """An open file that closes with its last reference."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.fd >= 0:
            close(self.fd)


@public
class SharedBuffer:
    """`nbytes` of zeroed memory. Passed to or from a task, both sides see the same bytes.

    The memory lives as long as any handle or view of it, in any process.
    """

    def __init__(self, nbytes: int) -> None:
        if isinstance(nbytes, bool) or not hasattr(nbytes, "__index__") or nbytes < 0:
            raise ValueError(f"nbytes must be a whole number, 0 or more, not {nbytes!r}")
        # An empty file cannot be mapped.
        self._attach(Descriptor(system.shared_memory(max(int(nbytes), 1))), int(nbytes))

    def _attach(self, file: Descriptor, nbytes: int) -> None:
        self.nbytes = nbytes
        self._file: Descriptor | None = file
        self._view: memoryview | None = None
        self._mapping: mmap.mmap | None = None
        # For a handle made by move(): the one to detach when this one is sent.
        self._origin: SharedBuffer | None = None

    @classmethod
    def _of_file(cls, file: Descriptor, nbytes: int) -> SharedBuffer:
        buffer = cls.__new__(cls)
        buffer._attach(file, nbytes)
        return buffer

    @property
    def view(self) -> memoryview:
        """The memory, as writable bytes."""
        file = self._open_file()
        if self._mapping is None:
            self._mapping = system.map_shared(file.fd, max(self.nbytes, 1))
        if self._view is None or _is_released(self._view):
            self._view = memoryview(self._mapping)[: self.nbytes]
        return self._view

    def _open_file(self) -> Descriptor:
        if self._origin is not None:
            self._origin._open_file()
        if self._file is None:
            raise ValueError("This SharedBuffer was moved to another process and is detached")
        return self._file

    def _unmap(self) -> None:
        """Let go of the mapping, or raise if something else still reaches it."""
        import weakref

        if self._mapping is None:
            return
        # Releasing a view misses its slices, and closing a mapping under an array would leave
        # the array dangling. So the mapping is only dropped, and found alive if it has holders.
        mapping = weakref.ref(self._mapping)
        try:
            if self._view is not None:
                self._view.release()
            self._view = self._mapping = None
        except BufferError:
            pass
        self._mapping = mapping()
        if self._mapping is not None:
            raise BufferError(
                "This SharedBuffer cannot be moved while a slice or array of it exists. "
                "Delete those first, or pass the buffer without move() to share it."
            )

    def _prepare_to_send(self) -> Descriptor:
        if self._origin is not None:
            self._origin._prepare_to_send()
            self._origin._unmap()
            self._unmap()
        return self._open_file()

    def _detach_if_moved(self) -> None:
        if self._origin is not None:
            self._origin._detach_if_moved()
            self._file = self._origin._file = None

    def __len__(self) -> int:
        return self.nbytes

    def __repr__(self) -> str:
        return f"<SharedBuffer of {self.nbytes} bytes{'' if self._file else ', detached'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a SharedBuffer crosses only as part of a task's arguments or result")


def _is_released(view: memoryview) -> bool:
    try:
        return view.nbytes < 0
    except ValueError:
        return True


def move(buffer: SharedBuffer) -> SharedBuffer:
    """Mark `buffer`, as an argument or a result, to be handed over instead of shared.

    It detaches when it leaves for the other process, so a refused call leaves it usable.
    Raises `BufferError` if a slice or array of it still exists.
    """
    if not isinstance(buffer, SharedBuffer):
        raise TypeError(f"move() takes a SharedBuffer, not {type(buffer).__name__}")
    moved = SharedBuffer._of_file(buffer._open_file(), buffer.nbytes)
    moved._origin = buffer
    moved._prepare_to_send()
    return moved
