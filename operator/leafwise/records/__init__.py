"""Kubernetes objects as slim, immutable records, and the stores that hold them. Nothing here does I/O."""
