"""Shared memory on systems that lack or refuse what Linux usually gives."""

import decimal
import os
import sys
from pathlib import Path

import pytest
from faults import tasks
from faults.harness import until, ways
from faults.programs import source, unshared

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these imitate other systems")

EVERY_ROUTE = """
    import glasspool, numpy, os
    from faults import tasks

    with glasspool.Executor(1) as executor:
        for size in (20_000, 20_000, 500_000, 500_000, 3 << 20, 3 << 20, 9 << 20, 5 << 20):
            data = os.urandom(size)
            assert executor.run(tasks.echo, data) == data
            assert executor.run(tasks.echo, numpy.frombuffer(data, "u1")).tobytes() == data
        buffer = glasspool.SharedBuffer(1)
        executor.run(tasks.echo, buffer).view[0] = 7
        print(buffer.view[0], os.readlink(f"/proc/self/fd/{buffer._file.fd}").split("-")[0])
        try:
            executor.run(os.abort)
        except glasspool.WorkerCrashError as error:
            print("Aborted" in error.stack)
"""

REFUSE_MEMFD = """
    import errno, os

    def refuse(*args):
        raise OSError(errno.ENOSYS, "refused")

    os.memfd_create = refuse
"""

# What macOS does not allow on POSIX shared memory, and the mapping of a file that flushes its disk.
AS_MACOS = """
    import mmap, os

    def restrict(module, name, is_forbidden):
        def checked(fd, *args):
            if fd >= 0 and is_forbidden(fd):
                os.write(2, name.encode())
                os._exit(1)
            return original(fd, *args)

        original = getattr(module, name)
        setattr(module, name, checked)

    def is_shared(fd):
        return os.readlink(f"/proc/self/fd/{fd}").startswith("/dev/shm/")

    for name in ("read", "readv", "pread", "preadv", "write", "writev", "pwrite", "pwritev"):
        restrict(os, name, is_shared)
    restrict(os, "ftruncate", lambda fd: is_shared(fd) and os.fstat(fd).st_size)
    restrict(mmap, "mmap", lambda fd: True)
"""


@pytest.mark.parametrize(
    ("system", "portable"), [(REFUSE_MEMFD, ""), (AS_MACOS, "1")], ids=["refused", "macOS"]
)
def test_without_memfd_values_cross_in_posix_shared_memory(script, tmp_path, system, portable):
    (tmp_path / "sitecustomize.py").write_text(source(system))
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1])])
    program = script(EVERY_ROUTE, env={"PYTHONPATH": path, "GLASSPOOL_PORTABLE": portable})
    assert program.finish() == ["7 /dev/shm/glasspool", "True"]
    assert not list(Path("/dev/shm").glob("glasspool*"))


def test_memory_limit_is_refused_where_memory_cannot_be_measured(script):
    program = script(
        """
        import glasspool

        with glasspool.Executor(1) as executor:
            print(len(executor.run(bytes, 3 << 20)))
        try:
            glasspool.Executor(1, memory_limit=1 << 30).run(int)
        except glasspool.WorkerCrashError as error:
            print("memory_limit needs /proc" in str(error))
        """,
        prefix=[*unshared("--mount"), "sh", "-c", 'mount -t tmpfs x /proc && exec "$@"', "sh"],
    )
    assert program.finish() == [str(3 << 20), "True"]


@pytest.mark.anyio
@ways("plain", "concurrent")
async def test_an_idle_pool_and_its_worker_keep_no_mailbox_or_segment(subject, timing):
    def mapped(pid):
        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        return {line.split()[4] for line in lines if "glasspool" in line and "(deleted)" in line}

    timing.trim_after = 0.1
    pool = subject()
    pid = await pool.run(os.getpid)
    ours = mapped("self")
    for _ in range(2):
        for size in (100_000, 100_000, 5 << 20):
            assert await pool.run(tasks.echo, data := os.urandom(size)) == data
        assert mapped(pid)
        await until(lambda: not mapped(pid) and mapped("self") <= ours)


@pytest.mark.anyio
@ways("plain")
async def test_a_thread_that_loads_a_large_value_has_no_callers_context(subject):
    def items():
        class LoadsAsItsContext:
            def __reduce__(self):
                return decimal.getcontext, ()

        yield LoadsAsItsContext(), bytes(3 << 20)

    with decimal.localcontext(prec=7):
        async with subject().pool.stream(items) as stream:
            assert [seen.prec async for seen, _ in stream] == [decimal.DefaultContext.prec]
