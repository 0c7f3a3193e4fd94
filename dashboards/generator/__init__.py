"""Builds the Grafana dashboards. Run `python -m dashboards.generator`."""
