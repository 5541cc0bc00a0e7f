"""What the operator shows of a Fabric."""

from leafwise.sandbox import Json
from tests.support.cluster import Cluster


def our_labels(node: Json) -> dict[str, str]:
    return {key: value for key, value in node["metadata"]["labels"].items() if "leafwise.dev/" in key}


def labelled(cluster: Cluster, key: str, expected: dict[str, str]) -> None:
    """Waits until exactly these nodes have the label, with these values."""

    def check() -> bool:
        nodes = cluster.list("Node", labels=key)
        found = {node["metadata"]["name"]: node["metadata"]["labels"][key] for node in nodes}
        assert found == expected, found
        return True

    cluster.wait_for(check, f"{key} to be {expected}")


def relabel(cluster: Cluster, node: str, labels: dict[str, str | None]) -> None:
    cluster.patch("Node", node, {"metadata": {"labels": labels}})
