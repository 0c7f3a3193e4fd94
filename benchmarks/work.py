"""The tasks that every pool runs. Imports are lazy, so that no worker pays for another's."""

import os
import time


def echo(value):
    return value


def die():
    os._exit(1)


def hang():
    time.sleep(3600)


def nap(seconds):
    time.sleep(seconds)
    return seconds


def pid_after(seconds):
    time.sleep(seconds)
    return os.getpid()


def reject(number):
    raise ValueError(number)


def burn(seconds):
    """Uses this much CPU time."""
    if seconds:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    return seconds


def stamp(buffer):
    from glasspool import move

    buffer.view[-1] = (buffer.view[0] + 1) % 256
    return move(buffer)


def count(n):
    yield from range(n)


def count_into(queue, orders):
    for n in iter(orders.get, None):
        for item in range(n):
            queue.put(item)


def hash_password(rounds):
    import hashlib

    return hashlib.pbkdf2_hmac("sha256", b"secret", b"salt", rounds)


def parse(text):
    import json

    return sum(len(record["tags"]) for record in json.loads(text))


def thumbnail(jpeg):
    import io

    from PIL import Image

    picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
    picture.thumbnail((64, 64))
    return picture.tobytes()


def repeat_until(deadline, fn, argument):
    """Returns the number of calls, and the last one's result."""
    calls, result = 0, None
    while time.monotonic() < deadline:
        result = fn(argument)
        calls += 1
    return calls, result


def echo_pipe(requests, replies):
    while data := os.read(requests, 64):
        os.write(replies, data)
