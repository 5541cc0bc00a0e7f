"""Workloads of other kinds, which ask for placement with a label on their pods."""
