"""What the CLI and the dashboard show of the fabric and the queue.

It runs the planner, and writes nothing.
"""
