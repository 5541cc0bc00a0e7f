"""The planner: given a cluster snapshot and the pending workloads, it returns decisions and their reasons.

Nothing here has a Kubernetes client, a clock or I/O, and equal inputs give equal answers, so whatever calls
``planner.plan`` decides as the operator does.
"""
