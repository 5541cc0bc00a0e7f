"""Replicas of services, and the capacity that is reserved for more of them."""
