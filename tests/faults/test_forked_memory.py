"""A fork of the parent leaves the pool's shared memory, and its own files, alone."""

import pytest


@pytest.mark.parametrize("size", [20_000, 3 << 20])
def test_a_fork_that_leaves_a_stream_does_not_free_the_parents_unread_items(script, size):
    program = script(
        f"""
        import os, sys, warnings
        from glasspool import Pool

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)

        async def main():
            async with Pool(size=1, concurrency=2) as pool:
                async with pool.stream(lambda: iter([bytes([1]) * {size}])) as items:
                    while not items._items:
                        await pool.run(int)
                    if not (child := os.fork()):
                        await items.__aexit__()
                        os._exit(0)
                    os.waitpid(child, 0)
                    await pool.run(lambda: bytes([2]) * {size})
                    print([item[0] async for item in items])
    """,
        "import asyncio; asyncio.run(main())",
    )
    assert program.finish() == ["[1]"]


def test_the_pools_timers_do_nothing_in_a_fork(script):
    program = script(
        """
        import os, tempfile, warnings
        from glasspool import Pool

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)

        async def main():
            async with Pool(size=1) as pool:
                await pool.run(len, bytes(100_000))
                if not (child := os.fork()):
                    files = [tempfile.TemporaryFile() for _ in range(40)]
                    pool._core.driver.transfers.trim_at = 0
                    pool._core.driver._check()
                    print({os.fstat(file.fileno()).st_size for file in files}, flush=True)
                    os._exit(0)
                os.waitpid(child, 0)
    """,
        "import asyncio; asyncio.run(main())",
    )
    assert program.finish() == ["{0}"]


def test_with_no_descriptor_free_only_a_call_with_a_large_result_fails(script):
    program = script(
        """
        import contextlib, os, resource
        from glasspool import Pool, SerializationError

        async def main():
            async with Pool(size=1) as pool:
                worker = await pool.run(os.getpid)
                await pool.run(bytes, 1)
                resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
                held = []
                with contextlib.suppress(OSError):
                    while True:
                        held.append(os.dup(1))
                print(await pool.run(len, bytes(3 << 20)), len(await pool.run(bytes, 20_000)))
                try:
                    await pool.run(bytes, 3 << 20)
                except SerializationError as error:
                    print("descriptors" in str(error))
                for fd in held:
                    os.close(fd)
                print(len(await pool.run(bytes, 3 << 20)), await pool.run(os.getpid) == worker)
    """,
        "import asyncio; asyncio.run(main())",
    )
    assert program.finish() == ["3145728 20000", "True", "3145728 True"]
