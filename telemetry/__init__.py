"""Metrics, spans, logs and a live page. Each sees its pool through `glasspool.hooks`."""

# Workers import part of this package, and must not load Prometheus or OpenTelemetry with it.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._instrument import Instrumentation as Instrumentation
    from ._instrument import instrument as instrument
    from ._live.app import live_app as live_app
    from ._metrics.endpoints import metrics_app as metrics_app
    from ._metrics.endpoints import metrics_wsgi_app as metrics_wsgi_app
    from ._metrics.endpoints import serve_metrics as serve_metrics
else:
    _MODULES = {
        **dict.fromkeys(["Instrumentation", "instrument"], "_instrument"),
        **dict.fromkeys(["metrics_app", "metrics_wsgi_app", "serve_metrics"], "_metrics.endpoints"),
        "live_app": "_live.app",
    }
    __all__ = [*_MODULES]

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(_MODULES[name], globals(), None, [name], 1), name)

    def __dir__():
        return sorted({*globals(), *_MODULES})
