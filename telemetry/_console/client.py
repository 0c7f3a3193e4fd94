"""Finds the programs that listen, and asks them."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from . import channel, text

ANSWER_WAIT = 4.0
_MAX_ANSWER = 256 << 20

NO_POOLS = (
    "No running pool was found. A program must run as this user, and call "
    "instrument(pool, console=True) or be started with GLASSPOOL_CONSOLE=1."
)


class CommandError(Exception):
    """Ends the command with this message."""


@dataclass(frozen=True)
class Program:
    pid: int
    path: Path

    def ask(self, request: dict[str, Any], seconds: float = ANSWER_WAIT) -> dict[str, Any]:
        """The answer, which has `error` if there is no other. It is empty if the program ended."""
        with socket.socket(socket.AF_UNIX) as connection:
            return self.ask_on(connection, request, seconds)

    def ask_on(
        self, connection: socket.socket, request: dict[str, Any], seconds: float
    ) -> dict[str, Any]:
        try:
            connection.settimeout(seconds)
            connection.connect(str(self.path))
            if not channel.is_same_user(connection):
                return {"error": "It belongs to another user"}
            with contextlib.suppress(ConnectionError):  # A refusal does not wait for the request.
                channel.send(connection, request, seconds)
            return channel.receive(connection, seconds, _MAX_ANSWER)
        except (ConnectionRefusedError, FileNotFoundError):
            if not psutil.pid_exists(self.pid):
                with contextlib.suppress(OSError):
                    self.path.unlink()
            return {}
        except (TimeoutError, BlockingIOError):
            return {"error": "It does not answer: it is stopped, or C code is holding its GIL"}
        except ConnectionError:
            return {"error": "It ended before it answered"}
        except (OSError, ValueError) as error:
            return {"error": str(error)}


def programs(pid: int | None) -> list[Program]:
    folder = channel.folder()
    try:
        channel.check_private(folder)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise CommandError(str(error)) from None
    named = [(path.name.partition("-")[0], path) for path in folder.glob("*-*.sock")]
    found = [Program(int(number), path) for number, path in named if number.isdecimal()]
    return sorted((each for each in found if pid in (None, each.pid)), key=lambda each: each.pid)


def ask_all(
    pid: int | None, request: dict[str, Any], seconds: float = ANSWER_WAIT
) -> dict[Program, dict[str, Any]]:
    """Asks all at once, so that profiles cover the same time and one silence delays no other."""
    found = programs(pid)
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(len(found) or 1))
        asking = {}
        for program in found:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            stack.callback(_hang_up, connection)  # Or Ctrl-C would wait for every answer.
            asking[program] = threads.submit(program.ask_on, connection, request, seconds)
        return {program: answer for program, each in asking.items() if (answer := each.result())}


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@dataclass(frozen=True)
class Survey:
    """The answers of all programs: an entry for each pool, and why any program gave none."""

    pools: list[dict[str, Any]]
    problems: list[str]


def survey(pid: int | None, request: dict[str, Any], seconds: float = ANSWER_WAIT) -> Survey:
    answers = ask_all(pid, request, seconds)
    return Survey(
        [pool for answer in answers.values() for pool in answer.get("pools", ())],
        [
            f"Process {p.pid}: {answer['error']}."
            for p, answer in answers.items()
            if "error" in answer
        ],
    )


def why_no_pools(pid: int | None, name: str | None, seconds: float = ANSWER_WAIT) -> str:
    """For a search that found none. If it was narrowed, this names the pools that there are."""
    if pid is None and name is None:
        return NO_POOLS
    others = survey(None, {"command": "summary"}, seconds)
    if not others.pools:
        return " ".join(others.problems) or NO_POOLS
    titles = ", ".join(map(text.pool_title, others.pools))
    return f"No pool matches that pid or name. These are running: {titles}."
