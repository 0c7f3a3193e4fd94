"""One side of the exchange of values between a pool and a worker. Both sides use this class.

It chooses the route of each payload, and gives the body and the route for the payload's frame.

The routes are listed under "Large values" in docs/design.md. Where shared memory or a descriptor
cannot be had, the payload goes through the pipe, which needs neither.
"""

from __future__ import annotations

import struct
from _thread import allocate_lock

from .codec import LARGE, ReceivedPayload
from .mailbox import LARGEST, Mailbox
from .segments import START, header_of
from .wire import WireError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from .array_buffers import ArrayBuffers
    from .codec import Payload
    from .segments import Segment, Segments
    from .shared_buffer import Descriptor

    class FileChannel(Protocol):
        """Passes descriptors to and from the other side."""

        def send_files(self, files: list[Descriptor], required: bool = True) -> None: ...
        def receive_files(self, count: int) -> list[Descriptor]: ...


# The routes.
IN_BODY = 0  # The body is the pickle, so the frame needs no endpoint.
IN_PIPE = 1  # The body is the layout, and then the payload.
IN_SEGMENT = 2  # The body is the layout. The segment's file comes before those of shared buffers.
IN_MAILBOX = 3  # The body is the payload's place in the mailbox.

_PIPE_LIMIT = 128 << 10
# The payload's size, the size of the sender's segments, how many files and arrays the payload has,
# and whether a mailbox for later payloads was sent ahead of it. The size of each array follows.
_LAYOUT = struct.Struct("<QQII?")
_SIZE = struct.Struct("<Q")


class Endpoint:
    """To send a payload, call `store` and then `send`."""

    def __init__(self, channel: FileChannel, segments: Segments, buffers: ArrayBuffers) -> None:
        self.segments = segments
        self.array_buffers = buffers
        self.peer_segment_size = 0  # The size of the segments that the other side keeps.
        self._channel = channel
        self._outbox: Mailbox | None = None
        self._inbox: Mailbox | None = None
        self._replacing_inbox = allocate_lock()

    def store(self, payload: Payload, least: int = LARGE) -> Segment | None:
        """Make the slow copy that a large payload needs, into a segment. Safe from any thread."""
        if payload.size < least:
            return None
        try:
            return self.segments.store(payload.pieces, payload.size)
        except OSError:
            return None

    def send(self, payload: Payload, segment: Segment | None = None) -> tuple[bytes, int]:
        """Return the frame's body and route. Calls must not overlap, nor frames change order."""
        size, files, send = payload.size, payload.files, self._channel.send_files
        new_mailbox = False
        if size < LARGE:
            if not files:
                if self._outbox is not None and (place := self._outbox.post(payload.pieces, size)):
                    return _SIZE.pack(place), IN_MAILBOX
                new_mailbox = self._send_mailbox_if_needed(size)
            segment = self.store(payload, _PIPE_LIMIT)
        if segment is not None:
            try:
                payload.send_files(lambda: send([segment, *files], required=bool(files)))
                return self._describe(payload, 1 + len(files), new_mailbox, []), IN_SEGMENT
            except BaseException as error:
                segment.length = 0
                if files or not isinstance(error, OSError):
                    raise
        if not (files or payload.array_sizes or new_mailbox):
            return b"".join(payload.pieces), IN_BODY
        body = self._describe(payload, len(files), new_mailbox, payload.pieces)
        if files:
            payload.send_files(lambda: send(files))
        return body, IN_PIPE

    def _describe(self, payload: Payload, files: int, mailbox: bool, content: list[Any]) -> bytes:
        sizes = payload.array_sizes
        layout = _LAYOUT.pack(payload.size, self.segments.nbytes, files, len(sizes), mailbox)
        return b"".join([layout, *map(_SIZE.pack, sizes), *content])

    def _send_mailbox_if_needed(self, size: int) -> bool:
        """Called when a payload found no place. A mailbox that was full is doubled."""
        outbox = self._outbox
        if outbox is not None and outbox.capacity >= size and not outbox.is_retired:
            size = 2 * outbox.capacity
            if size > LARGEST or not outbox.is_opened:
                return False
        try:
            outbox, file = Mailbox.create(size)
            self._channel.send_files([file], required=False)
        except OSError:
            return False
        self._outbox = outbox
        return True

    def receive(self, body: bytes, route: int) -> ReceivedPayload:
        """The value of a frame. Call this for every frame that is not `IN_BODY`, in order."""
        if route == IN_BODY:
            return ReceivedPayload(len(body), body)
        try:
            if route == IN_MAILBOX and self._inbox is not None:
                return self._inbox.collect(*_SIZE.unpack(body))
            if route not in (IN_PIPE, IN_SEGMENT):
                raise WireError(f"no route {route}")
            size, self.peer_segment_size, count, arrays, new_mailbox = _LAYOUT.unpack_from(body)
            start = _LAYOUT.size + arrays * _SIZE.size
            sizes = [found for (found,) in _SIZE.iter_unpack(body[_LAYOUT.size : start])]
            if new_mailbox:
                self._open_mailbox(self._channel.receive_files(1))
            files = self._channel.receive_files(count) if count else []
        except (struct.error, IndexError, BlockingIOError):
            raise WireError("a payload without its layout or its files") from None
        try:
            if len(files) < count:
                raise OSError("the process has run out of file descriptors")
            if route == IN_PIPE:
                payload = ReceivedPayload(size, memoryview(body)[start:])
            else:
                segment = self.array_buffers.map(files[0].fd)
                if (header := header_of(segment))[0] != size or len(segment) < START + size:
                    raise OSError("the shared memory does not hold what its frame describes")
                payload, files = ReceivedPayload(size, segment[START : START + size]), files[1:]
                payload.occupy(header)
        except OSError as error:
            payload, files = ReceivedPayload(0, b""), []
            payload.content, payload.problem = None, str(error)
        payload.files, payload.array_sizes, payload.array_buffers = files, sizes, self.array_buffers
        return payload

    def _open_mailbox(self, files: list[Descriptor]) -> None:
        try:
            inbox = Mailbox.open(files[0]) if files else None
        except OSError:
            inbox = None  # The sender sees that it is unopened, and takes other routes.
        with self._replacing_inbox:
            self._inbox = inbox

    @property
    def shared_bytes(self) -> int:
        """The size of the mailboxes, and of the segments that the other side keeps."""
        boxes = self._outbox, self._inbox
        return self.peer_segment_size + sum(box.capacity for box in boxes if box is not None)

    def drop_mailboxes(self) -> None:
        """For when the other side is gone."""
        self._outbox = self._inbox = None

    def retire_mailboxes(self) -> None:
        """For the pool to call while the worker has no task, and so cannot be posting."""
        if self._inbox is not None:
            self._inbox.retire()
            self._inbox = None
        if self._outbox is not None and self._outbox.is_empty:
            self._outbox.retire()
            self._outbox = None

    def drop_retired_mailboxes(self) -> None:
        """For the worker. It must not overlap sending, but may overlap `receive`."""
        outbox = self._outbox
        if outbox is not None and (outbox.is_retired or not outbox.is_opened):
            self._outbox = None
        with self._replacing_inbox:
            if self._inbox is not None and self._inbox.is_retired:
                self._inbox = None
