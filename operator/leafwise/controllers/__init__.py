"""The operator: its loop, its cache, and the parts that read, decide, write and report."""
