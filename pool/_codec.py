"""Turns values into messages and back: small ones inline, large ones through shared memory."""

from __future__ import annotations

import sys
from contextvars import ContextVar

from . import _segments
from ._shared_buffer import Descriptor, SharedBuffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pickle import PickleBuffer, Pickler, dumps, load, loads
    from typing import Any

    from ._by_value import ByValue
else:
    # Importing pickle itself would add a third to a worker's start-up.
    from _pickle import Pickler, dumps, load, loads

__all__ = ["Packer", "Parcel", "discard", "dumps", "loads", "size_of", "unpack", "unpacked_size"]

INLINE_LIMIT = 48 << 10  # Smaller messages fit a pipe's buffer.
LARGE = 2 << 20  # From here a copy takes long enough to matter to an event loop or a timeout.
MAX_SHARED_BUFFERS = 250  # Linux passes 253 descriptors a message.
_OUT_OF_BAND = 16 << 10
_FUNCTION = type(lambda: None)

_attachments: ContextVar[list[Descriptor]] = ContextVar("glasspool_attachments")


class Parcel:
    """A pickled value that is large or holds shared buffers. It still refers to its source."""

    def __init__(self, stream: list[Any], buffers: list[memoryview], shared: list[SharedBuffer]):
        self._pieces = buffers + [_raw(piece) for piece in stream]
        self._shared = shared
        self._files = [buffer._prepare_to_send() for buffer in shared]
        self.size = sum(map(len, self._pieces))
        self._layout = dumps((self.size, [len(buffer) for buffer in buffers]))

    def store(self, segments: _segments.Segments) -> tuple[bytes, list[Descriptor]]:
        """Copy into shared memory. Returns the frame's body and the files to send beside it."""
        return self._layout, [segments.store(self._pieces, self.size), *self._files]

    def commit(self) -> None:
        """The parcel is leaving, so buffers that it moves now detach."""
        for buffer in self._shared:
            buffer._sent()


def _raw(piece: Any) -> memoryview:
    return piece.raw() if hasattr(piece, "raw") else memoryview(piece)


class _Pickler(Pickler):
    """One reusable pickler. The C pickler hands large `bytes` to `write` without a copy."""

    def __init__(self, packer: Packer) -> None:
        self.packer = packer
        self.stream: list[Any] = []
        self.buffers: list[memoryview] = []
        self.shared: list[SharedBuffer] = []
        self.write = self.stream.append
        super().__init__(self, 5, buffer_callback=self._keep_in_band)

    def _keep_in_band(self, buffer: PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) < _OUT_OF_BAND or not self.packer.local:
            return True
        self.buffers.append(view)
        return False

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            from ._exceptions import reduce_exception

            return reduce_exception(obj, self.packer.chains)
        if isinstance(obj, SharedBuffer):
            return self._reduce_shared(obj)
        if self.packer.by_value is None:
            if not (type(obj) is _FUNCTION or isinstance(obj, type)) or _has_a_name(obj):
                return NotImplemented
            from ._by_value import ByValue

            self.packer.by_value = ByValue()
        return self.packer.by_value.reduce(obj)

    def _reduce_shared(self, buffer: SharedBuffer) -> Any:
        if not self.packer.local:
            raise TypeError(
                "a SharedBuffer cannot cross to another machine, nor in initargs or an "
                "exception; pass it to a task of a local pool, or send bytes instead"
            )
        if len(self.shared) == MAX_SHARED_BUFFERS:
            raise ValueError(f"one message can carry {MAX_SHARED_BUFFERS} SharedBuffers at most")
        self.shared.append(buffer)
        return _attached, (len(self.shared), buffer.nbytes)


def _has_a_name(obj: Any) -> bool:
    """Whether plain pickle can refer to it. If so, a worker need not import cloudpickle."""
    found: Any = sys.modules.get(obj.__module__) if obj.__module__ != "__main__" else None
    for name in obj.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is obj


def _attached(index: int, nbytes: int) -> SharedBuffer:
    return SharedBuffer._on(_attachments.get()[index], nbytes)


class Packer:
    """Pickles values for one peer. Safe from any thread, and from within a reducer."""

    def __init__(self, local: bool, by_value: ByValue | None = None, chains: bool = True) -> None:
        self.local = local
        self.by_value = by_value
        self.chains = chains
        self._idle: list[_Pickler] = []

    def pack(self, value: object) -> bytes | Parcel:
        try:
            pickler = self._idle.pop()
        except IndexError:
            pickler = _Pickler(self)
        stream = pickler.stream
        try:
            pickler.dump(value)
            if len(stream) == 1 and not (pickler.buffers or pickler.shared):
                data: bytes = stream[0]
                if len(data) < INLINE_LIMIT:
                    return data
            if not self.local:
                return b"".join(stream)
            return Parcel(stream, pickler.buffers, pickler.shared.copy())
        finally:
            stream.clear()
            pickler.clear_memo()
            if pickler.buffers or pickler.shared:
                pickler.buffers.clear()
                pickler.shared.clear()
            # Its memo table never shrinks, and clearing it takes time to match.
            if pickler.__sizeof__() < 32 << 10:
                self._idle.append(pickler)

    def pack_inline(self, value: object) -> bytes:
        """For a message that is kept, or nested in another."""
        data = Packer(False, self.by_value, self.chains).pack(value)
        assert isinstance(data, bytes)
        return data


def size_of(packed: bytes | Parcel) -> int:
    return packed.size if isinstance(packed, Parcel) else len(packed)


def unpacked_size(body: bytes) -> int:
    """The size of the message whose frame has this body and came with files."""
    size: int = loads(body)[0]
    return size


def unpack(body: bytes, files: list[Descriptor], expected: int) -> Any:
    """Load a parcel whose frame said that `expected` files came with it."""
    token = _attachments.set(files)
    try:
        if len(files) != expected:
            raise OSError("the process has run out of file descriptors")
        size, lengths = loads(body)
        reader = _segments.SegmentReader(files[0], size)
        return load(reader, buffers=[reader.read_buffer(length) for length in lengths])
    finally:
        _attachments.reset(token)
        discard(files)


def discard(files: list[Descriptor]) -> None:
    """Be done with a parcel's files, whether or not it was loaded."""
    if files:
        _segments.release(files[0])
