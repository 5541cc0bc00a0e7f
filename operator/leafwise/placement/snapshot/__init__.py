"""The cluster as the planner sees it: nodes, their cabling, and what is allocated on them."""
