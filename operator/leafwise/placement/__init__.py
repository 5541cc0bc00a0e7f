"""A snapshot and demands in, decisions with their reasons out.

Nothing here has a Kubernetes client, a clock or I/O, and equal inputs give equal answers, so whatever calls
``planner.plan`` decides as the operator does.
"""
