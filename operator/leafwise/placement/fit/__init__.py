"""Whether a pod may run on a node, by its requirements and by isolation."""
