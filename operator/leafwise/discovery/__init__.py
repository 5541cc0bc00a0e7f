"""From what a site has to a Fabric: each reader gives the same list of cables."""
