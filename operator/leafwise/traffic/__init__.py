"""What a collective puts on which link, and how long it takes. Pure: no clock, no I/O."""
