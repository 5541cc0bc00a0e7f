"""Which of the nodes that fit make the most compact and the least shared placement."""
