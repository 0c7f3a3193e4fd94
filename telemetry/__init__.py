"""Metrics, spans, logs and a live page, all fed by a pool's events."""

# Workers import part of this package, and must not load Prometheus or OpenTelemetry with it.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._endpoints import metrics_app, metrics_wsgi_app, serve_metrics
    from ._instrument import Instrumentation, instrument
    from ._live import live_app
else:
    from .._lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_endpoints": "metrics_app metrics_wsgi_app serve_metrics",
            "_instrument": "Instrumentation instrument",
            "_live": "live_app",
        },
    )

__all__ = [
    "Instrumentation",
    "instrument",
    "live_app",
    "metrics_app",
    "metrics_wsgi_app",
    "serve_metrics",
]
