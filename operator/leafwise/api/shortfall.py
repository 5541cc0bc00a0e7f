"""What a pending workload lacks, as data in its status."""

from pydantic import Field

from leafwise.api.base import Model


class NodeCause(Model):
    """One cause that rules nodes out."""

    nodes: int
    """How many nodes it rules out. Each node is counted under the first cause that applies."""
    cause: str
    """The cause, worded to follow the count."""
    in_the_way: tuple[str, ...] = Field(default=(), max_length=3)
    """The first few of the workloads, or closed leaves, that are in the way."""
    more_in_the_way: int = 0
    """How many more there are."""


class Shortfall(Model):
    """Why there is no capacity for the pods that wait. The Admitted condition says the same in words."""

    summary: str
    """What is needed, and what there is."""
    nodes: int
    """The number of nodes in the cluster."""
    causes: tuple[NodeCause, ...] = Field(default=(), max_length=6)
    """The main causes that rule nodes out, largest first."""
    more_nodes: int | None = None
    """How many more nodes would end the wait, where nodes are what is missing."""
