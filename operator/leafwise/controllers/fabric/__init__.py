"""Turns Fabrics into the wiring, the labels of nodes and their own status."""
