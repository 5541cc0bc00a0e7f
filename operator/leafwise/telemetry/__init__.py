"""Prometheus in, verdicts out. Only `prometheus` does I/O, and only `collect` calls it."""
