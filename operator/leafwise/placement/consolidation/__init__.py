"""Which running replicas and preemptible jobs to move, and where, so that someone gains."""
