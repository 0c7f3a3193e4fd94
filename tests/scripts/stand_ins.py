"""What the scripts in programs/ import in place of ProcessPoolExecutor."""

import concurrent.futures
import contextvars


class NoPool(concurrent.futures.Executor):
    """Runs the initializer and each task at once, in this process."""

    def __init__(self, max_workers, initializer=None, initargs=()):
        if initializer:
            initializer(*initargs)

    def submit(self, fn, /, *args):
        future = concurrent.futures.Future()
        try:
            future.set_result(self.call(fn, *args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call(self, fn, *args):
        return fn(*args)


class OnPool(NoPool):
    """Awaits each call on a glasspool.Pool, on an event loop in the calling thread."""

    def __init__(self, max_workers, **options):
        import asyncio

        import glasspool

        self.runner = asyncio.Runner()
        self.pool = glasspool.Pool(size=max_workers, **options)

    def wait_for(self, coroutine):
        return self.runner.run(coroutine, context=contextvars.copy_context())

    def call(self, fn, *args):
        return self.wait_for(self.pool.run(fn, *args))

    def map(self, fn, *iterables):
        if len(iterables) > 1:
            return super().map(fn, *iterables)
        return iter(self.wait_for(self.pool.map(fn, *iterables)))

    def shutdown(self, wait=True):
        with self.runner:
            self.wait_for(self.pool.close())


def standard(method):
    def make(max_workers, **options):
        import multiprocessing

        context = multiprocessing.get_context(method)
        return concurrent.futures.ProcessPoolExecutor(max_workers, context, **options)

    return make


fork, spawn = standard("fork"), standard("spawn")
