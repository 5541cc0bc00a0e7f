"""One model of a workload, and one state machine for every kind. Nothing here does I/O or reads a clock."""
