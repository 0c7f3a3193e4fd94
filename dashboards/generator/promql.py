"""PromQL fragments. Every selector is built here, so each obeys the dashboard's variables."""

SCOPE = ('job=~"$job"', 'instance=~"$instance"', 'pool=~"$pool"')


def series(metric: str, *matchers: str) -> str:
    return f"glasspool_{metric}{{{', '.join((*SCOPE, *matchers))}}}"


def total(expr: str, by: str = "") -> str:
    return f"sum by ({by}) ({expr})" if by else f"sum({expr})"


def rate(selector: str, by: str = "") -> str:
    """Events per second."""
    return total(f"rate({selector}[$__rate_interval])", by)


def in_range(selector: str, by: str = "") -> str:
    """Events in the dashboard's whole time range."""
    return total(f"increase({selector}[$__range])", by)


def quantile(q: float, buckets: str) -> str:
    return f"histogram_quantile({q}, {buckets})"
