"""One side of the exchange of values between a pool and a worker. Both sides use this class.

It chooses the route of each payload, and gives the body and the route for the payload's frame.

| Payload | First choice | Otherwise |
|---|---|---|
| Under 2 MiB, with no `SharedBuffer` | The mailbox | As below |
| Under 128 KiB | The pipe | |
| Any other | A segment | The pipe |

The pipe needs no descriptor and no shared memory, so a lack of those does not stop a payload.
"""

from __future__ import annotations

import struct
from _thread import allocate_lock

from .codec import ReceivedPayload
from .mailbox import Mailbox
from .wire import IN_MAILBOX, WireError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from .array_buffers import ArrayBuffers
    from .codec import Payload
    from .mailbox import MailboxPayload
    from .segments import Segment, Segments
    from .shared_buffer import Descriptor

    class Carrier(Protocol):
        """Passes descriptors, as a `Link` does."""

        def send_files(self, files: list[Descriptor], required: bool = True) -> None: ...
        def receive_files(self, count: int) -> list[Descriptor]: ...


# Routes, besides IN_MAILBOX, and 0 for a body that is a plain pickle.
IN_PIPE = 1
IN_SEGMENT = 2  # The segment's file comes before those of the payload's shared buffers.

_PIPE_LIMIT = 128 << 10
# The payload's size, how many files and arrays it has, and whether a mailbox for later payloads was
# sent ahead of it. The size of each array follows, and then, in the pipe, the payload.
_LAYOUT = struct.Struct("<QII?")
_SIZE = struct.Struct("<Q")


class Endpoint:
    """Calls of `post` and `hand_over` must not overlap, and their frames must keep their order."""

    def __init__(self, carrier: Carrier, segments: Segments, array_buffers: ArrayBuffers) -> None:
        self.segments = segments
        self.array_buffers = array_buffers
        self._carrier = carrier
        self._outbox: Mailbox | None = None
        self._inbox: Mailbox | None = None
        self._replacing_inbox = allocate_lock()

    def post(self, payload: Payload) -> tuple[bytes, int] | None:
        """Send a payload that needs no segment. After None, call `store` and `hand_over`."""
        outbox = self._outbox
        if (
            payload.fits_mailbox
            and outbox is not None
            and outbox.post(payload.pieces, payload.size)
        ):
            return b"", IN_MAILBOX
        return self.hand_over(payload, None) if payload.size < _PIPE_LIMIT else None

    def store(self, payload: Payload) -> Segment | None:
        """Copy a payload into a segment, if one can be had. Safe from any thread."""
        try:
            return self.segments.store(payload.pieces, payload.size)
        except OSError:
            return None

    def hand_over(self, payload: Payload, segment: Segment | None) -> tuple[bytes, int]:
        """Send what `store` returned. Buffers that the payload moves detach here."""
        files, send = payload.files, self._carrier.send_files
        new_mailbox = payload.fits_mailbox and self._send_mailbox_if_needed(payload.size)
        if segment is not None:
            try:
                payload.leave(lambda: send([segment, *files], required=bool(files)))
                return _describe(payload, 1 + len(files), new_mailbox, []), IN_SEGMENT
            except BaseException as error:
                segment.length = 0
                if files or not isinstance(error, OSError):
                    raise
        if not (files or payload.arrays or new_mailbox):
            return b"".join(payload.pieces), 0
        body = _describe(payload, len(files), new_mailbox, payload.pieces)
        if files:
            payload.leave(lambda: send(files))
        return body, IN_PIPE

    def _send_mailbox_if_needed(self, size: int) -> bool:
        outbox = self._outbox
        if outbox is not None and outbox.capacity >= size and not outbox.is_retired:
            return False
        try:
            outbox, file = Mailbox.create(size)
            self._carrier.send_files([file], required=False)
        except OSError:
            return False
        self._outbox = outbox
        return True

    def receive(self, body: bytes, route: int) -> MailboxPayload | ReceivedPayload:
        """The message of a frame whose route is not 0. Call it for every such frame, in order."""
        if route == IN_MAILBOX and self._inbox is not None:
            return self._inbox.collect()
        if route not in (IN_PIPE, IN_SEGMENT):
            raise WireError(f"no route {route}")
        try:
            size, count, arrays, new_mailbox = _LAYOUT.unpack_from(body)
            start = _LAYOUT.size + arrays * _SIZE.size
            sizes = [found for (found,) in _SIZE.iter_unpack(body[_LAYOUT.size : start])]
            if new_mailbox:
                self._open_mailbox(self._carrier.receive_files(1))
            files = self._carrier.receive_files(count) if count else []
        except (struct.error, BlockingIOError):
            raise WireError("a message without its layout or its files") from None
        delivery = ReceivedPayload(size, sizes, self.array_buffers)
        try:
            if len(files) < count:
                raise OSError("the process has run out of file descriptors")
            if route == IN_PIPE:
                delivery.content, delivery.files = memoryview(body)[start:], files
            else:
                delivery.segment, delivery.files = self.array_buffers.map(files[0].fd), files[1:]
        except OSError as error:
            delivery.problem = str(error)
        return delivery

    def _open_mailbox(self, files: list[Descriptor]) -> None:
        try:
            inbox = Mailbox.open(files[0]) if files else None
        except OSError:
            inbox = None  # The sender sees that it is unopened, and takes other routes.
        with self._replacing_inbox:
            self._inbox = inbox

    @property
    def mailbox_bytes(self) -> int:
        return sum(box.capacity for box in (self._outbox, self._inbox) if box is not None)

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


def _describe(payload: Payload, files: int, new_mailbox: bool, content: list[memoryview]) -> bytes:
    layout = _LAYOUT.pack(payload.size, files, len(payload.arrays), new_mailbox)
    return b"".join([layout, *map(_SIZE.pack, payload.arrays), *content])
