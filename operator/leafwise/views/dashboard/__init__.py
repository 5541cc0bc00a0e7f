"""The dashboard: a live, read-only web page of the fabric and the queue."""
