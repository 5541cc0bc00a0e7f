"""The graph of rails, leaves and spines, and the node labels that show it. Pure: no I/O."""
