"""The operator: kopf's handlers, the one loop that decides, and what it does for each kind."""
