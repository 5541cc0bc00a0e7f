"""Dynamic Resource Allocation: the devices that nodes publish, and what the claims of pods ask of them."""
