"""Turns values into messages and back: small ones inline, large ones through shared memory."""

from __future__ import annotations

import os
from contextvars import ContextVar

from .._pickling.reducers import Reducers
from .._platform import system
from . import segments
from .shared_buffer import Descriptor, SharedBuffer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pickle import Pickler, dumps, load, loads
    from typing import Any

    from .array_buffers import ArrayBuffers
else:
    # Importing pickle itself would add a third to a worker's start-up.
    from _pickle import Pickler, dumps, load, loads

__all__ = ["Packer", "Payload", "ReceivedPayload", "dumps", "loads", "size_of"]

INLINE_LIMIT = 16 << 10  # Smaller messages go through the pipe.
LARGE = 2 << 20  # From here a copy takes long enough to matter to an event loop or a timeout.
MAX_SHARED_BUFFERS = 250  # Linux passes 253 descriptors a message.
_OUT_OF_BAND = 2 * LARGE

_attachments: ContextVar[list[Descriptor]] = ContextVar("glasspool_attachments")


class Payload:
    """A pickled value that is large or holds shared buffers. It still refers to its source."""

    def __init__(self, stream: list[Any], arrays: list[Any], shared: list[SharedBuffer]) -> None:
        self.pieces = [p.raw() if hasattr(p, "raw") else memoryview(p) for p in arrays + stream]
        self.arrays = [len(piece) for piece in self.pieces[: len(arrays)]]  # Their sizes.
        self.size = sum(map(len, self.pieces))
        self.fits_mailbox = self.size < LARGE and not shared
        self.shared = shared
        self.files = [buffer._prepare_to_send() for buffer in shared] if shared else []

    def leave(self, send: Callable[[], None]) -> None:
        """Buffers that it moves detach once `send` has succeeded."""
        for buffer in self.shared:
            buffer._open_file()  # Another payload may have moved it since this one was packed.
        send()
        while self.shared:
            self.shared.pop()._sent()


class ReceivedPayload:
    """A payload that has arrived. It has `content`, a `segment` that holds that, or a `problem`."""

    def __init__(self, size: int, arrays: list[int], array_buffers: ArrayBuffers) -> None:
        self.size = size
        self.content: memoryview | None = None
        self.segment: memoryview | None = None
        self.problem = "the message has been read already"
        self.files: list[Descriptor] = []  # Those of its shared buffers.
        self._arrays = arrays
        self._array_buffers = array_buffers
        self._pid = os.getpid()

    def load(self) -> Any:
        token = _attachments.set(self.files)
        try:
            if self.segment is not None:
                self.content = segments.message_in(self.segment, self.size)
            if self.content is None:
                raise OSError(self.problem)
            if self.size < LARGE and not self._arrays:
                return loads(self.content)
            reader = _Reader(self)
            return load(reader, buffers=[self._read_array(reader, n) for n in self._arrays])
        finally:
            _attachments.reset(token)
            self.discard()

    def _read_array(self, reader: _Reader, size: int) -> memoryview:
        if not _OUT_OF_BAND <= size <= self.size - reader.offset:
            raise EOFError("an array does not fit its message")
        reader.readinto(array := self._array_buffers.allocate(size))
        return array

    def discard(self) -> None:
        if self.segment is not None and self._pid == os.getpid():  # As for a `MailboxPayload`.
            segments.release(self.segment)
        self.content, self.segment, self.files = None, None, []


class _Reader:
    """A delivery as a file for `pickle.load`, which then fills large buffers without the GIL."""

    def __init__(self, delivery: ReceivedPayload) -> None:
        self._delivery = delivery  # Not its content, which a traceback would then keep mapped.
        self.offset = 0

    def _take(self, size: int) -> memoryview:
        assert self._delivery.content is not None
        piece = self._delivery.content[self.offset : self.offset + size]
        self.offset += len(piece)
        return piece

    def read(self, size: int) -> bytes:
        return bytes(self._take(size))

    def readinto(self, view: memoryview) -> int:
        piece = self._take(len(view))
        system.prefer_huge_pages(view)
        system.copy(piece, view[: len(piece)])
        return len(piece)

    def readline(self) -> bytes:
        raise OSError("protocol 5 has no lines")


class _Pickler(Pickler):
    """One reusable pickler. The C pickler hands large buffers to `write` without a copy."""

    def __init__(self, packer: Packer) -> None:
        self.packer = packer
        self.stream: list[Any] = []
        self.arrays: list[Any] = []
        self.shared: list[SharedBuffer] = []
        self.write = self.stream.append
        super().__init__(self, 5, buffer_callback=self._keep_in_band)

    def _keep_in_band(self, buffer: Any) -> bool:
        view = buffer.raw()
        # A reducer that passes these two gets the same type back only from the stream.
        if (
            len(view) < _OUT_OF_BAND
            or type(view.obj) in (bytes, bytearray)
            or not self.packer.local
        ):
            return True
        self.arrays.append(buffer)
        return False

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            from .._pickling.exceptions import reduce_exception

            return reduce_exception(obj, self.packer.chains)
        if isinstance(obj, SharedBuffer):
            return self._reduce_shared(obj)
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
        return _attached, (len(self.shared) - 1, buffer.nbytes)


def _attached(index: int, nbytes: int) -> SharedBuffer:
    return SharedBuffer._on(_attachments.get()[index], nbytes)


class Packer:
    """Pickles values for one peer. Safe from any thread, and from within a reducer."""

    def __init__(self, local: bool, by_value: Reducers | None = None, chains: bool = True) -> None:
        self.local = local
        self.by_value = by_value or Reducers()
        self.chains = chains
        self._idle: list[_Pickler] = []

    def pack(self, value: object) -> bytes | Payload:
        try:
            pickler = self._idle.pop()
        except IndexError:
            pickler = _Pickler(self)
        stream, size = pickler.stream, LARGE
        try:
            pickler.dump(value)
            if len(stream) == 1 and not (pickler.arrays or pickler.shared):
                data: bytes = stream[0]
                if (size := len(data)) < INLINE_LIMIT:
                    return data
            if not self.local:
                return b"".join(stream)
            return Payload(stream, pickler.arrays, pickler.shared.copy())
        finally:
            stream.clear()
            pickler.clear_memo()
            if size < 1024:
                self._idle.append(pickler)
            else:
                pickler.arrays.clear()
                pickler.shared.clear()
                # Its memo table never shrinks, and clearing it takes time to match.
                if pickler.__sizeof__() < 32 << 10:
                    self._idle.append(pickler)

    def pack_inline(self, value: object) -> bytes:
        """For a message that is kept, or nested in another."""
        data = Packer(False, self.by_value, self.chains).pack(value)
        assert isinstance(data, bytes)
        return data


def size_of(packed: bytes | Payload) -> int:
    return packed.size if isinstance(packed, Payload) else len(packed)
