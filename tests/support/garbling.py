"""Tasks that damage their own worker's output, and values too deep to pickle."""

import gc
import os
import time

from glasspool._in_worker import current_task
from glasspool._transport.endpoint import IN_SEGMENT
from glasspool._transport.wire import _HEADER, _MASK, frame
from glasspool._worker.channel import Channel


def header(kind, length, task_id=0):
    """Well formed, whatever follows it."""
    return _HEADER.pack(length, length ^ _MASK, kind, 0, task_id, 0.0, 0.0, 0.0, 0)


def _channel():
    return next(found for found in gc.get_objects() if type(found) is Channel)


def write(data):
    """The worker's real answer follows."""
    _channel()._write(data)


def write_and_exit(data):
    write(data)
    os._exit(3)


def write_and_hang(data):
    write(data)
    time.sleep(600)


def answer(kind, body=b"", route=0):
    """Sends this frame in place of the real answer."""
    channel, data = _channel(), frame(kind, current_task().id, body, route)

    def instead(_):
        del channel._write
        channel._write(data)

    channel._write = instead


def answer_through_shared_memory(content, size, *arrays):
    """The real answer is a payload that holds `content`, and whose frame says otherwise."""
    from glasspool._transport.codec import LARGE

    endpoint = _channel().endpoint

    def send(payload, segment):
        del endpoint.send
        segment.length = 0
        segment = endpoint.segments.store([memoryview(content or b".")], len(content) or 1)
        endpoint._channel.send_files([segment])
        payload.size, payload.array_sizes = size, arrays
        return endpoint._describe(payload, 1, False, []), IN_SEGMENT

    endpoint.send = send
    return bytes(LARGE)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def depth_of(value):
    depth = 0
    while value:
        value, depth = value[0], depth + 1
    return depth
