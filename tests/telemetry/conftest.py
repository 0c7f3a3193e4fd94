import functools

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

from glasspool import Executor
from support.scrapes import Scrape


@pytest.fixture
def anyio_backend():
    """Telemetry is plain listeners, so one kind of loop will do; the soak runs on each."""
    return "asyncio"


class AwaitedExecutor:
    """Gives an `Executor` the methods of a `Pool`, so that one test serves both."""

    def __init__(self, executor):
        self.on, self.stats = executor.on, executor.stats
        self.run, self.ready, self.close, self.destroy = (
            functools.partial(self._in_thread, method)
            for method in (executor.run, executor.ready, executor.shutdown, executor.kill_workers)
        )

    async def _in_thread(self, method, *args, **options):
        call = functools.partial(method, *args, **options)
        return await anyio.to_thread.run_sync(call, abandon_on_cancel=True)


@pytest.fixture(params=["Pool", "Executor"])
async def make_either(request, make_pool, timing):
    """Returns what to instrument, and the same thing with a `Pool`'s methods."""
    executors = []

    def make(module=None, **options):
        if request.param == "Pool":
            pool = make_pool(module, **options)
            return pool, pool
        executors.append(Executor(module=module, **{"size": 1, **options}))
        executors[-1]._core.timing = timing
        return executors[-1], AwaitedExecutor(executors[-1])

    yield make
    for executor in executors:
        executor.kill_workers()


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def scrape(registry):
    return lambda: Scrape(registry.collect())


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.fixture
def spans(exporter):
    """The finished spans with this name, or all."""
    return lambda name=None: [s for s in exporter.get_finished_spans() if name in (None, s.name)]
