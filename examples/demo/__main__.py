"""`python -m examples.demo`. HOST, PORT and DURATION set it up; see docs/demo.md."""

import contextlib
import math
import os
import socket
import sys
from collections.abc import Callable
from typing import TypeVar

N = TypeVar("N", int, float)


def setting(name: str, kind: Callable[[str], N], default: N, most: float, meaning: str) -> N:
    text = os.environ.get(name) or str(default)
    with contextlib.suppress(ValueError):
        if 0 <= (value := kind(text)) <= most:
            return value
    sys.exit(f"{name} must be {meaning}, not {text!r}.")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        sys.exit(
            f"Cannot listen on {host} port {port}: {error.strerror}. Set another PORT or HOST."
        )


def main() -> None:
    port = setting("PORT", int, 8000, 65535, "a number from 0 (any free port) to 65535")
    duration = setting("DURATION", float, 600.0, math.inf, "seconds, or 0 for no limit")
    host = os.environ.get("HOST") or "127.0.0.1"
    with listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        from .runner import run  # Slow, so bad settings are reported first.

        run(listener, duration)


if __name__ == "__main__":
    main()
