"""The story that ``leafwise demo`` tells. Every figure in it is read back from the cluster."""
