"""Fabric-aware scheduling for Kubernetes.

The public surface is the command line, the custom resources and the chart. Of the Python modules only
``leafwise.__version__`` is public.
"""

__version__ = "0.1.0"
