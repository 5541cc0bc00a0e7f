"""Why a workload is pending, and what would start it."""
