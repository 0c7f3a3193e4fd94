"""Serves metrics over ASGI, WSGI or a thread, summed over all server processes."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIServer

import prometheus_client
import psutil
from prometheus_client import REGISTRY, CollectorRegistry, multiprocess

from .._shared import answer_non_http
from .families import refresh_all, shared_folder

_KINDS = ("counter", "gauge", "histogram", "summary")


class _AllProcesses(CollectorRegistry):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    def collect(self) -> Iterable[Any]:
        refresh_all()
        # A killed process cannot withdraw its gauges, and uvicorn has no hook to do it.
        owners = {f.stem.rpartition("_")[2] for f in Path(self._folder).glob("gauge_live*.db")}
        for pid in map(int, filter(str.isdigit, owners)):
            if not _is_alive(pid):
                with contextlib.suppress(FileNotFoundError):
                    multiprocess.mark_process_dead(pid, self._folder)  # type: ignore[no-untyped-call]
        found = (file for kind in _KINDS for file in Path(self._folder).glob(f"{kind}_*.db"))
        files = [str(file) for file in found if _is_written(file)]
        metrics: Iterable[Any] = multiprocess.MultiProcessCollector.merge(files)  # type: ignore[no-untyped-call]
        return metrics

    def restricted_registry(self, names: Iterable[str]) -> Any:
        """For `?name[]=`. A registry filters by the names it saw on registering, so make one."""
        registry = CollectorRegistry(auto_describe=True)
        registry.register(self)
        return registry.restricted_registry(names)


def _is_written(file: Path) -> bool:
    """A new file is empty for a moment, which an older prometheus-client cannot read."""
    try:
        return file.stat().st_size > 0
    except FileNotFoundError:  # Another scrape has removed it.
        return False


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _to_serve(registry: CollectorRegistry | None) -> CollectorRegistry:
    if folder := shared_folder():
        return _AllProcesses(folder)
    return REGISTRY if registry is None else registry


class MetricsApp:
    """A class, not a function, so that Starlette's `add_route` takes it for an ASGI app."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._app = prometheus_client.make_asgi_app(registry)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await self._app(scope, receive, send)
        else:
            await answer_non_http(scope, receive, send)


def metrics_app(registry: CollectorRegistry | None = None) -> MetricsApp:
    """An ASGI application for `/metrics`."""
    return MetricsApp(_to_serve(registry))


def metrics_wsgi_app(registry: CollectorRegistry | None = None) -> Callable[..., Iterable[bytes]]:
    """A WSGI application for `/metrics`."""
    app: Callable[..., Iterable[bytes]] = prometheus_client.make_wsgi_app(_to_serve(registry))
    return app


class MetricsServer:
    """What `serve_metrics` returns. `port` is the one in use."""

    def __init__(self, server: WSGIServer, join: Callable[[], None]) -> None:
        self.port = server.server_port
        self._server = server
        self._join = join

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._join()


def serve_metrics(
    port: int, host: str = "127.0.0.1", *, registry: CollectorRegistry | None = None
) -> MetricsServer:
    """Serve metrics from a daemon thread, for bots and scripts. Port 0 picks a free one."""
    server, thread = prometheus_client.start_http_server(port, host, _to_serve(registry))
    return MetricsServer(server, thread.join)
