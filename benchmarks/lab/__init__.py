"""The packet lab: real TCP through shaped bridges on one machine. See docs/lab.md."""
