"""Frames between the pool and a worker. No I/O: the decoder is fed bytes and gives frames."""

from __future__ import annotations

from struct import Struct

# The kinds of frame. Pool to worker, on the task channel:
CONFIG = 1
CALL = 2
CALL_KEYWORDS = 3
CHUNK = 4
AUTOMATIC_CHUNK = 5
GROUP = 6
STREAM = 7  # The kinds up to here, after CONFIG, are tasks.
SETTINGS = 16
SYS_PATH = 19
STOP = 8
VARIABLES = 9  # Code and values of the script, for the tasks that follow.
DIRECTORY = 15  # The body is the working directory of the callers whose tasks follow.

# Pool to worker, on the control channel, which a helper thread reads:
CANCEL = 10
PROBE = 11  # Answered by STATUS.
STACKS = 12  # Answered by STACKS. `task_id` is the number of the request.
CREDIT = 13  # `credit` is how much of a stream's window its reader has freed.
TRIM = 14  # Give back the memory that is kept for reuse.
STOP_CHUNK = 17  # Answered by an ITEM with no body. Its `credit` is the count of finished items.
SAMPLE = 40  # `credit` is 1 to start sending SAMPLES, and 0 to stop.
REPORT_COST = 50  # Answered by COST, if the task is running.

# Worker to pool:
READY = 20
START_FAILED = 21
# Has `ended`, on the monotonic clock, `run_time` and `cpu_time`. `credit` is the CPU clock.
RESULT = 22
ERROR = 23  # Has the same fields as RESULT.
ITEM = 24  # `credit` is how much of the stream's window the item takes.
STATUS = 25  # `run_time` is the time so far, or OFF_CLOCK. The body is the stack.
RECORD = 26
PROGRESS = 27  # The body is `done` and `total`.
IMPORTED = 28  # The body names a module, and `run_time` is how long its import took.
EXITING = 29  # The worker has begun a planned exit. The body says what is still running.
SAMPLES = 41  # Stacks for a profile. `ended` is the worker's monotonic clock.
COST = 51  # `cpu_time` and `credit` are as in RESULT, and the body is COST_BODY.

SAMPLES_EVERY = 0.1
OFF_CLOCK = -1.0
UNKNOWN = -1  # For a CPU time or a peak.
MEASURABLE = 0.005  # A shorter task's memory is not measured.
MAX_CONCURRENCY = 1024  # The most tickets that can be unread.

# How far a stream may run ahead of its reader: 128 small items, or 1 MiB of larger ones.
STREAM_WINDOW = 1 << 20
ITEM_COST = STREAM_WINDOW // 128
BUFFER_COST = STREAM_WINDOW // 16  # The least for a shared buffer, which takes a descriptor.

# A task's id, and the time after which it must not start. Whoever reads a ticket owns the task.
TICKET = Struct("<qd")
# In bytes: a task's peak, and what of the worker is files or shared memory, and the template's.
# Then whether the worker resets its high-water mark between tasks. Then the id and
# the CPU clock of the thread that runs the task in a shared worker, or zeros.
COST_BODY = Struct("<qqq?qd")

# The fields of a frame: kind, route, task_id, ended, run_time, cpu_time, credit, body. `route` says
# where the frame's value is: see `Endpoint`. A plain tuple, since one is made for every task.
Frame = tuple[int, int, int, float, float, float, float, bytes]

# The body's length, the same under a mask, and the fields that come before the body.
_HEADER = Struct("<QQBBqdddd")
# The length under another mask, which shows a body that was cut short or had bytes put into it.
# A short frame has none: every system writes 512 bytes to a pipe whole.
_TRAILER = Struct("<Q")
_MASK = 0x9E3779B97F4A7C15
_END_MASK = 0xC2B2AE3D27D4EB4F
_SIZE = _HEADER.size
_SHORT = 512 - _SIZE
_pack = _HEADER.pack
_unpack = _HEADER.unpack_from


class WireError(Exception):
    """The bytes on a channel are not what the other side's runtime would write."""


def frame(
    kind: int,
    task_id: int = 0,
    body: bytes = b"",
    route: int = 0,
    ended: float = 0.0,
    run_time: float = 0.0,
    cpu_time: float = 0.0,
    credit: float = 0,
) -> bytes:
    length = len(body)
    header = _pack(length, length ^ _MASK, kind, route, task_id, ended, run_time, cpu_time, credit)
    if length <= _SHORT:
        return header + body
    return b"".join((header, body, _TRAILER.pack(length ^ _END_MASK)))


class Decoder:
    """Holds only bytes that have arrived, so a bad length cannot cause a large allocation."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._missing = 0
        self.garbled = False

    @property
    def mid_frame(self) -> bool:
        return bool(self._pieces)

    def feed(self, data: bytes) -> list[Frame]:
        """Return the frames that `data` completes. After a bad one, set `garbled` for good."""
        frames: list[Frame] = []
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return frames
            data = b"".join(self._pieces)
            self._pieces.clear()
        if self.garbled:
            return frames
        start, size = 0, len(data)
        while (end := start + _SIZE) <= size:
            length, masked, kind, route, task_id, ended, run, cpu, credit = _unpack(data, start)
            if length ^ masked != _MASK:
                self.garbled = True
                return frames
            body = end
            stop = end = body + length
            if length > _SHORT:
                end += _TRAILER.size
            if end > size:
                break
            if end > stop and _TRAILER.unpack_from(data, stop)[0] ^ length != _END_MASK:
                self.garbled = True
                return frames
            frames.append((kind, route, task_id, ended, run, cpu, credit, data[body:stop]))
            start = end
        if start < size:
            self._pieces.append(data[start:])
            self._missing = end - size
        return frames
