"""A pool fits under the limits on open files that systems set by default."""

import errno
import os
import socket
import sys

import pytest

from glasspool._platform import system
from glasspool._transport import fd_passing
from glasspool._transport.shared_buffer import Descriptor

LIMITED = """
    import asyncio, operator, os, resource
    from glasspool import Pool, SharedBuffer

    def limit(count):
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))

    def open_files():
        return len(os.listdir("/dev/fd"))
"""
RUN = "asyncio.run(main())"


@pytest.mark.parametrize(
    ("limit", "size", "spare", "portable"),
    [
        pytest.param(
            1024, 128, 300, "", marks=pytest.mark.skipif(not system.LINUX, reason="Linux's")
        ),
        (256, 32, 20, "1"),
    ],
)
def test_many_workers_carry_values_of_any_size_and_leave_the_program_room(
    script, limit, size, spare, portable
):
    program = script(
        LIMITED,
        f"""
        async def main():
            limit({limit})
            own = [open(os.devnull) for _ in range({spare})]
            async with Pool(size={size}, max_restarts=0) as pool:
                for length in (10, 20_000, 3 << 20):
                    values = [bytes([n]) * length for n in range(2)] * {size // 2}
                    print(await pool.map(bytes, values, chunksize=1) == values)
                print(pool.stats().ready)
        """,
        RUN,
        env={"GLASSPOOL_PORTABLE": portable},
    )
    assert program.finish() == ["True"] * 3 + [str(size)]


def test_a_pool_too_large_for_the_limit_leaves_room_for_results_and_the_program(script):
    program = script(
        LIMITED,
        """
        async def main():
            limit(96)
            pool = Pool(size=24, max_restarts=0)
            await pool.run(int)
            while pool.stats().ready + pool.stats().dead < 24:
                await asyncio.sleep(0.003)
            own = [open(os.devnull) for _ in range(8)]
            results = await pool.map(bytes, [300_000] * 48, chunksize=1)
            print({len(result) for result in results}, 0 < pool.stats().ready < 24)
        """,
        RUN,
    )
    assert program.finish() == ["{300000} True"]


@pytest.mark.parametrize(("length", "calls"), [(20_000, 1024), (200_000, 512), (2 << 20, 100)])
def test_values_in_flight_to_and_from_one_worker_hold_no_descriptors(script, length, calls):
    program = script(
        LIMITED,
        f"""
        async def main():
            limit(48)
            values = [bytes([n]) * {length} for n in range(4)] * {calls // 4}
            async with Pool(size=1, concurrency=512, max_queue=None) as pool:
                calls = [pool.run(asyncio.sleep, 0.05, value) for value in values]
                print(await asyncio.gather(*calls) == values)
        """,
        RUN,
    )
    assert program.finish() == ["True"]


def test_shared_buffers_wait_their_turn_when_a_worker_has_many_unread(script):
    program = script(
        LIMITED,
        """
        import signal

        async def main():
            buffers = [SharedBuffer(n) for n in range(4)] * 128
            limit(1024)
            async with Pool(size=1, concurrency=512, max_queue=None) as pool:
                os.kill(pid := await pool.run(os.getpid), signal.SIGSTOP)
                calls = asyncio.gather(*(pool.run(len, buffer) for buffer in buffers))
                while pool.stats().running < 512 and not calls.done():
                    await asyncio.sleep(0)
                os.kill(pid, signal.SIGCONT)
                print(await calls == [0, 1, 2, 3] * 128)
        """,
        RUN,
    )
    assert program.finish() == ["True"]


@pytest.mark.parametrize("length", [17_000, 200_000])
def test_unread_stream_items_hold_no_descriptors(script, length):
    program = script(
        LIMITED,
        f"""
        async def main():
            async with Pool(size=1) as pool:
                before = open_files()
                async with pool.stream(map, bytes, [{length}] * 100) as items:
                    while not items.is_paused():
                        await asyncio.sleep(0.003)
                    print(open_files() - before, sum([len(item) async for item in items]))
        """,
        RUN,
    )
    assert program.finish() == [f"0 {100 * length}"]


@pytest.mark.parametrize("portable", ["", "1"])
def test_writing_to_a_dead_worker_raises_no_sigpipe(script, portable):
    program = script(
        LIMITED,
        """
        import signal
        from faults.programs import wait_until_gone

        async def main():
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            async with Pool(size=1, backoff=lambda _: 0) as pool:
                for value in (b"small", bytes(20_000), SharedBuffer(7)):
                    os.kill(pid := await pool.run(os.getpid), signal.SIGKILL)
                    wait_until_gone([pid])  # The loop is held up, so the pool does not know yet.
                    (connection,) = pool._core.driver.connections.values()
                    connection.control(0)
                    print(await pool.run(len, value))
        """,
        RUN,
        env={"GLASSPOOL_PORTABLE": portable},
    )
    assert program.finish() == ["5", "20000", "7"]


def test_workers_that_wait_for_their_turn_to_be_spawned_can_be_ended(script):
    program = script(
        LIMITED,
        """
        import contextlib, psutil

        async def main():
            pool = Pool(size=20)
            starting = asyncio.create_task(pool.ready())
            await asyncio.sleep(0)
            await pool.destroy()
            await asyncio.gather(starting, return_exceptions=True)
            print(psutil.Process().children(), pool.stats().state)
        """,
        RUN,
    )
    assert program.finish() == ["[] closed"]


@pytest.mark.skipif(sys.platform != "linux", reason="it imitates macOS")
@pytest.mark.parametrize("byte_stays", [False, True])
def test_files_that_macos_throws_away_for_lack_of_room_cost_that_message_only(byte_stays):
    class Refusing(socket.socket):
        replies = ()

        def recvmsg(self, *args):
            if not self.replies:
                return super().recvmsg(*args)
            if isinstance(reply := self.replies.pop(0), OSError):
                self.recv(1)
                raise reply
            return reply

    sender, other = socket.socketpair()
    with sender, Refusing(fileno=other.detach()) as channel:
        channel.replies = [OSError(errno.EMSGSIZE, ""), *[(b".", [], 0, None)] * byte_stays]
        for size in (1, 2):
            fd_passing.send(sender, [Descriptor(system.shared_memory(size))])
        receiver = fd_passing.Receiver(channel)
        assert receiver.receive(1) == []
        assert [os.fstat(file.fd).st_size for file in receiver.receive(1)] == [2]
