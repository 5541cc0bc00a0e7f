"""Prometheus, polled beside the loop: conditions, nodes to avoid and uplink load; and our own metrics."""
