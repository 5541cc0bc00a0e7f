"""Which running gangs to evict for one that waits."""
