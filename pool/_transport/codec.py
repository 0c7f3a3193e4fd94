"""Pickles and unpickles values. A small pickle is plain bytes, and any other is a `Payload`."""

from __future__ import annotations

import copyreg
import gc
import os
import sys
from contextvars import ContextVar

from .._errors import SerializationError
from .._pickling.reducers import Reducers
from .._platform import system
from .shared_buffer import Descriptor, SharedBuffer
from .shortcuts import is_pickled_as_its_dict, quicker_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pickle import Pickler, dumps, load, loads
    from typing import Any

    from ..events import Outcome
    from .array_buffers import ArrayBuffers
else:
    # Importing pickle itself would add a third to a worker's start-up.
    from _pickle import Pickler, dumps, load, loads

__all__ = ["Packer", "Payload", "ReceivedPayload", "dumps", "loads", "size_of"]

INLINE_LIMIT = 16 << 10  # A smaller pickle is plain bytes.
LARGE = 2 << 20  # From here a copy takes long enough to matter to an event loop or a timeout.
MAX_SHARED_BUFFERS = 250  # Linux passes 253 descriptors a message.
_OUT_OF_BAND = 2 * LARGE  # An array of this size is kept out of the pickle.
_MANY_OBJECTS = 512 << 10  # This much of small objects takes some milliseconds to unpickle.
_LOADING_THRESHOLD = 1_000_003  # For the garbage collector. No program is likely to choose it.

_new = copyreg.__newobj__  # type: ignore[attr-defined]
_files_being_loaded: ContextVar[Sequence[Descriptor]] = ContextVar("glasspool_files")


class Payload:
    """A pickled value that is ready to send. It refers to the value's memory, and has no copy."""

    def __init__(self, stream: list[Any], arrays: list[Any], shared: list[SharedBuffer]) -> None:
        self.pieces = [p.raw() if hasattr(p, "raw") else memoryview(p) for p in arrays + stream]
        self.array_sizes = [len(piece) for piece in self.pieces[: len(arrays)]]
        self.size = sum(map(len, self.pieces))
        self.shared = shared
        self.files = [buffer._prepare_to_send() for buffer in shared] if shared else []

    def send_files(self, send: Callable[[], None]) -> None:
        """Call `send`. If it succeeds, detach the shared buffers that were marked by `move`."""
        for buffer in self.shared:
            buffer._open_file()  # Raises if another payload has moved the buffer meanwhile.
        send()
        while self.shared:
            self.shared.pop()._detach_if_moved()


class ReceivedPayload:
    """A pickled value that has arrived. Load it or discard it, so that its memory can be reused."""

    files: Sequence[Descriptor] = ()  # Those of its shared buffers.
    array_sizes: Sequence[int] = ()
    array_buffers: ArrayBuffers
    problem = "the value has been read already"  # Why there is no content.
    _header: memoryview | None = None

    def __init__(self, size: int, content: bytes | memoryview) -> None:
        self.size = size
        self.content: bytes | memoryview | None = content
        # Whether loading it would hold an event loop up.
        self.is_slow_to_load = size >= _MANY_OBJECTS and (size >= LARGE or _fills_a_frame(content))

    def occupy(self, header: memoryview) -> None:
        """The payload is in a mailbox or segment, which is free once `header[0]` is set to 0."""
        self._header, self._pid = header, os.getpid()

    def load(self) -> Any:
        token = _files_being_loaded.set(self.files) if self.files else None
        # All that is unpickled stays alive, so collections meanwhile would only double the time.
        threshold = gc.get_threshold()[0] if self.size >= INLINE_LIMIT else 0
        if postponed := 0 < threshold < _LOADING_THRESHOLD:
            gc.set_threshold(_LOADING_THRESHOLD)
        try:
            if self.content is None:
                raise OSError(self.problem)
            if not (self.is_slow_to_load or self.array_sizes):
                return loads(self.content)
            reader: Any = _Reader(self)
            return load(reader, buffers=[reader.read_array(size) for size in self.array_sizes])
        finally:
            if token:
                _files_being_loaded.reset(token)
            self.discard()
            if postponed and gc.get_threshold()[0] == _LOADING_THRESHOLD:
                gc.set_threshold(threshold)

    def load_result(self) -> tuple[Outcome, Any]:
        """Load a task's result or item. A failure is returned as the error for its caller."""
        try:
            return "ok", self.load()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return "error", SerializationError.about("result", "unpickled", error)

    def discard(self) -> None:
        # A forked child must not free the memory, which its parent may not have read yet.
        if self._header is not None and self._pid == os.getpid():
            self._header[0] = 0
        self.content, self._header, self.files = None, None, ()


def _fills_a_frame(pickled: bytes | memoryview) -> bool:
    """Whether it starts with many small objects. Pickle keeps large ones out of its frames."""
    # After two bytes for the protocol come the FRAME opcode and the frame's size.
    return pickled[2:3] == b"\x95" and int.from_bytes(pickled[3:11], "little") >= 64 << 10


class _Reader:
    """A payload as a file for `pickle.load`. Other threads run between reads, and during copies."""

    def __init__(self, payload: ReceivedPayload) -> None:
        self._payload = payload  # Not its content, which a traceback would then keep mapped.
        self._offset = 0

    def read(self, size: int) -> bytes | memoryview:
        # From 3.15, pickle resizes what it reads. Before, a view saves a copy of long text.
        return bytes(self._take(size)) if sys.version_info >= (3, 15) else self._take(size)

    def _take(self, size: int) -> memoryview:
        assert self._payload.content is not None
        piece = memoryview(self._payload.content)[self._offset : self._offset + size]
        self._offset += len(piece)
        return piece

    def readinto(self, view: memoryview) -> int:
        piece = self._take(len(view))
        system.prefer_huge_pages(view)
        system.copy(piece, view[: len(piece)])
        return len(piece)

    def read_array(self, size: int) -> memoryview:
        if not _OUT_OF_BAND <= size <= self._payload.size - self._offset:
            raise EOFError("an array is larger than the payload that holds it")
        self.readinto(array := self._payload.array_buffers.allocate(size))
        return array

    def readline(self) -> bytes:
        raise OSError("protocol 5 has no lines")


class _Pickler(Pickler):
    """One reusable pickler. The C pickler hands large buffers to `write` without a copy."""

    def __init__(self, packer: Packer) -> None:
        self.packer = packer
        self._plain_types = packer.by_value.plain_types
        self.stream: list[Any] = []
        self.arrays: list[Any] = []
        self.shared: list[SharedBuffer] = []
        # By class, the arguments for `_new`, or () if it cannot be used. Kept for one value only,
        # since a program may change how a class is pickled.
        self.new_args: dict[type, tuple[type, ...]] = {}
        self.write = self.stream.append
        super().__init__(self, 5, buffer_callback=self._keep_in_band)

    def _keep_in_band(self, buffer: Any) -> bool:
        view = buffer.raw()
        # A reducer that passes bytes or a bytearray gets that type back only from the pickle.
        is_plain = type(view.obj) in (bytes, bytearray)
        if len(view) < _OUT_OF_BAND or is_plain or not self.packer.shares_memory:
            return True
        self.arrays.append(buffer)
        return False

    def reducer_override(self, obj: Any) -> Any:
        if (kind := type(obj)) in self._plain_types:
            if (args := self.new_args.get(kind)) is None:
                args = self.new_args[kind] = (kind,) if is_pickled_as_its_dict(obj) else ()
            # What `object.__reduce_ex__` returns, in half the time.
            state = args and obj.__dict__
            if state and "__getstate__" not in state and "__reduce_ex__" not in state:
                return _new, args, state
            return NotImplemented
        if isinstance(obj, BaseException):
            from .._pickling.exceptions import reduce_exception

            return reduce_exception(obj, self.packer.chains)
        if isinstance(obj, SharedBuffer):
            return self._reduce_shared(obj)
        if (parts := self.packer.by_value.reduce(obj)) is NotImplemented:
            self.packer.by_value.note_no_reducer(kind)
        return parts

    def _reduce_shared(self, buffer: SharedBuffer) -> Any:
        if not self.packer.shares_memory:
            raise TypeError(
                "a SharedBuffer cannot cross to another machine, nor in initargs or an "
                "exception; pass it to a task of a local pool, or send bytes instead"
            )
        if len(self.shared) == MAX_SHARED_BUFFERS:
            raise ValueError(f"one message can carry {MAX_SHARED_BUFFERS} SharedBuffers at most")
        self.shared.append(buffer)
        return _load_shared, (len(self.shared) - 1, buffer.nbytes)


def _load_shared(index: int, nbytes: int) -> SharedBuffer:
    return SharedBuffer._of_file(_files_being_loaded.get()[index], nbytes)


class Packer:
    """Pickles values for one peer. Safe from any thread, and from within a reducer."""

    def __init__(self, shares_memory: bool, by_value: Reducers | None = None, chains: bool = True):
        self.shares_memory = shares_memory
        self.by_value = by_value or Reducers()
        self.chains = chains  # Whether an exception takes its causes along.
        self._idle: list[_Pickler] = []

    def pack(self, value: object) -> bytes | Payload:
        try:
            pickler = self._idle.pop()
        except IndexError:
            pickler = _Pickler(self)
        stream, size = pickler.stream, LARGE
        try:
            pickler.dump(quicker_text(value) if type(value) is str else value)
            if len(stream) == 1 and not (pickler.arrays or pickler.shared):
                data: bytes = stream[0]
                if (size := len(data)) < INLINE_LIMIT:
                    return data
            if not self.shares_memory:
                return b"".join(stream)
            return Payload(stream, pickler.arrays, pickler.shared)
        finally:
            stream.clear()
            pickler.new_args.clear()
            pickler.clear_memo()
            if pickler.arrays or pickler.shared:
                pickler.arrays, pickler.shared = [], []
            # A pickler's memo table never shrinks, and a large one is slow to clear.
            if size < 1024 or pickler.__sizeof__() < 32 << 10:
                self._idle.append(pickler)

    def pack_inline(self, value: object) -> bytes:
        """Pickle to plain bytes, for a value that is stored, or nested in another."""
        data = Packer(False, self.by_value, self.chains).pack(value)
        assert isinstance(data, bytes)
        return data


def size_of(packed: bytes | Payload | ReceivedPayload) -> int:
    return len(packed) if isinstance(packed, bytes) else packed.size
