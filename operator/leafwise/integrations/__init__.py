"""What is particular to each kind of workload. Nothing here does I/O or reads a clock."""
