"""Listens on this process's socket, on threads of its own, so that no client can hold up a pool."""

import contextlib
import logging
import os
import selectors
import socket
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

from . import channel

MAX_REQUEST = 4096  # Bytes.
MAX_CLIENTS = 32
CLIENT_WAIT = 2.0  # For a client to send its request, and again to read the answer.

# Takes a request, and a function that says whether its client has left.
Answer = Callable[[dict[str, Any], Callable[[], bool]], dict[str, Any]]

_log = logging.getLogger("glasspool")


class Server:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._clients: set[socket.socket] = set()
        folder = channel.folder().absolute()
        with contextlib.suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        channel.check_private(folder)
        # Containers that share the folder can have the same pids.
        self._path = folder / f"{os.getpid()}-{os.urandom(3).hex()}.sock"
        with contextlib.ExitStack() as undo:
            self._listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            self._stop, self._stopped = map(undo.enter_context, socket.socketpair())
            self._listener.bind(str(self._path))
            undo.callback(self._path.unlink)
            self._listener.listen()
            self._listener.setblocking(False)
            self._thread = _start_thread(self._accept)
            undo.pop_all()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
        self._stop.close()
        self._thread.join(1)

    def disown(self) -> None:
        """In a fork, which would otherwise keep the socket open with nobody answering."""
        for each in self._listener, self._stop, self._stopped, *self._clients:
            each.close()

    def _accept(self) -> None:
        with self._listener, self._stopped, selectors.DefaultSelector() as selector:
            for each in self._listener, self._stopped:
                selector.register(each, selectors.EVENT_READ)
            while not any(key.fileobj is self._stopped for key, _ in selector.select()):
                try:
                    self._admit(self._listener.accept()[0])
                except OSError:  # Out of descriptors, which trying again at once cannot cure.
                    threading.Event().wait(0.05)

    def _admit(self, client: socket.socket) -> None:
        try:
            if not channel.is_same_user(client):
                raise PermissionError("Only the user who runs the program may ask")
            if len(self._clients) >= MAX_CLIENTS:
                raise ConnectionRefusedError("Too many clients are connected")
            self._clients.add(client)
            _start_thread(lambda: self._serve(client))
        except (OSError, RuntimeError) as error:
            self._finish(client, {"error": str(error)}, 0)

    def _serve(self, client: socket.socket) -> None:
        try:
            request = channel.receive(client, CLIENT_WAIT, MAX_REQUEST)
            answer = self._answer(request, lambda: _has_left(client))
        except ValueError as error:
            answer = {"error": str(error)}
        except OSError:
            answer = {"error": "No whole request arrived"}
        except Exception as error:
            _log.exception("The console could not answer a request")
            answer = {"error": f"The program could not answer: {error!r}"}
        self._finish(client, answer, CLIENT_WAIT)

    def _finish(self, client: socket.socket, answer: dict[str, Any], seconds: float) -> None:
        try:
            with client, contextlib.suppress(OSError):
                channel.send(client, answer, seconds)
        finally:
            self._clients.discard(client)


def _has_left(client: socket.socket) -> bool:
    client.setblocking(False)
    try:
        return not client.recv(MAX_REQUEST)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="glasspool-console", daemon=True)
    Context().run(thread.start)  # It must not keep the variables of a request alive.
    return thread
