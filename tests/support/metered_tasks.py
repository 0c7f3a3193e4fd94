"""Tasks with Prometheus metrics of their own. Tests call them by name, and do not import this."""

import os
import signal

from prometheus_client import Counter, Gauge, Histogram, Summary

from glasspool import register
from support.tasks import hold

PAGES = Counter("pages_total", "Pages.", ["layout"])
SIZES = Histogram("sizes", "Sizes.", buckets=[1, 10])
INK = Summary("ink", "Ink.")
OPEN = Gauge("open", "Open files.")
count_a4 = PAGES.labels("a4").inc
PAGES.labels("import").inc()


@register
def render(size):
    count_a4()
    SIZES.observe(size)
    INK.observe(size)
    OPEN.inc()


@register
def render_and_die(size):
    render(size)
    os.kill(os.getpid(), signal.SIGKILL)


@register
def render_and_hold(size, gate):
    render(size)
    hold(gate)
