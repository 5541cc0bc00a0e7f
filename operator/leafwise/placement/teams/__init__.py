"""Teams: each one's share of the accelerators, and the queue order, victims and limits that follow."""
