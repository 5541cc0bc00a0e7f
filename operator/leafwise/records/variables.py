"""The environment variables that keep a container to its rails and its lane.

A container's `env` is fixed when its pod is created, before any node is chosen. So each variable refers to an
annotation of the pod, which the kubelet reads only when it starts the container. The annotation begins with a
value that restricts nothing, and the patch that ungates the pod fills it in.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.partition import LaneMarks, Partition
from leafwise.fabric.devices import DeviceKind, Devices


class Selects(Enum):
    """What a variable chooses."""

    RDMA_DEVICES = "RDMA devices"
    INTERFACES = "interfaces"
    EITHER = "RDMA devices or interfaces"
    SERVICE_LEVEL = "service level"
    TRAFFIC_CLASS = "traffic class"


class Variable(NamedTuple):
    name: str
    selects: Selects
    unrestricted: str = ""
    """The value that its library treats as if the variable were not set."""

    @property
    def annotation(self) -> str:
        return names.VARIABLE_PREFIX + self.name.lower().replace("_", "-")

    @property
    def source(self) -> Json:
        return {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{self.annotation}']"}

    @property
    def is_nccl(self) -> bool:
        return self.name.startswith("NCCL_")

    def takes(self, kind: DeviceKind | None) -> bool:
        own = Selects.RDMA_DEVICES if kind is DeviceKind.RDMA else Selects.INTERFACES
        return kind is not None and self.selects in (own, Selects.EITHER)

    def mark(self, marks: LaneMarks) -> int | None:
        by_sort = {Selects.SERVICE_LEVEL: marks.service_level, Selects.TRAFFIC_CLASS: marks.traffic_class}
        return by_sort.get(self.selects)

    def spell(self, devices: Sequence[str], kind: DeviceKind) -> str:
        """These devices and no others. NCCL matches by prefix unless the list starts with `=`."""
        if self.is_nccl:
            return "=" + ",".join(devices)
        with_port = kind is DeviceKind.RDMA
        return ",".join(f"{name}:1" if with_port and ":" not in name else name for name in devices)

    def matches(self, value: str, device: str) -> bool:
        """Whether its library could use this device, given a value that the user has set."""
        excludes, is_exact = value.startswith("^"), value.lstrip("^").startswith("=") or not self.is_nccl
        entries = [each.strip().partition(":") for each in value.lstrip("^=").split(",") if each.strip()]
        if not entries or value.strip() == self.unrestricted:
            return True
        name, _, port = device.partition(":")
        is_listed = any(
            (name == wanted if is_exact else name.startswith(wanted))
            and rest.partition(":")[0] in ("", port or "1")
            for wanted, _, rest in entries
        )
        return is_listed != excludes


VARIABLES = (
    Variable("NCCL_IB_HCA", Selects.RDMA_DEVICES),
    Variable("NVSHMEM_HCA_LIST", Selects.RDMA_DEVICES),
    Variable("NCCL_SOCKET_IFNAME", Selects.INTERFACES),
    Variable("GLOO_SOCKET_IFNAME", Selects.INTERFACES),
    Variable("UCX_NET_DEVICES", Selects.EITHER, "all"),
    Variable("NCCL_IB_SL", Selects.SERVICE_LEVEL),
    Variable("UCX_IB_SL", Selects.SERVICE_LEVEL, "auto"),
    Variable("NVSHMEM_IB_SL", Selects.SERVICE_LEVEL, "0"),
    Variable("NCCL_IB_TC", Selects.TRAFFIC_CLASS),
    Variable("UCX_IB_TRAFFIC_CLASS", Selects.TRAFFIC_CLASS, "auto"),
    Variable("NVSHMEM_IB_TRAFFIC_CLASS", Selects.TRAFFIC_CLASS, "0"),
)
_BY_NAME = {variable.name: variable for variable in VARIABLES}


class Environment(NamedTuple):
    """Where one container's network variables come from."""

    given: frozenset[Variable] = frozenset()
    """Those that Leafwise fills in."""
    own: tuple[tuple[Variable, str | None], ...] = ()
    """Those that the user sets, with the value. It is None where only the kubelet will know it."""
    config_map: str = ""
    """A ConfigMap in its `envFrom`, which may set any of them."""


Environments = tuple[Environment, ...]
"""Of the containers of a pod that can send on the fabric, without repeats."""


def wanted_variables(partition: Partition, devices: Devices) -> tuple[Variable, ...]:
    """The variables that new pods get. Until there is a Compute fabric, it is taken to be an RDMA one."""
    if not partition.is_set:
        return ()
    kinds = devices.kinds if devices.rails else {DeviceKind.RDMA}
    marks = partition.lanes.bulk if partition.lanes else LaneMarks()
    return tuple(each for each in VARIABLES if any(map(each.takes, kinds)) or each.mark(marks) is not None)


def with_variables(template: Json, wanted: Collection[Variable]) -> Json:
    """A pod or a template with these variables in every container that does not set them itself.

    They come first, so that the user's values can refer to them. A container that takes variables from a
    ConfigMap gets none unless the pod allows it, because `env` would overrule that.
    """
    if not wanted:
        return template
    metadata, spec = template.get("metadata") or {}, dict(template["spec"])
    annotations = metadata.get("annotations") or {}
    overrides = annotations.get(names.OVERRIDE_ANNOTATION, "").strip().lower() == "true"
    added: set[Variable] = set()

    def furnished(container: Json) -> Json:
        own = container.get("env") or []
        taken = {each.get("name") for each in own}
        missing = [each for each in wanted if each.name not in taken]
        if not missing or (_config_map(container) and not overrides):
            return container
        added.update(missing)
        ours = [{"name": each.name, "valueFrom": {"fieldRef": each.source}} for each in missing]
        return container | {"env": ours + own}

    for group in ("initContainers", "containers"):
        if spec.get(group):
            spec[group] = [furnished(container) for container in spec[group]]
    if not added:
        return template
    defaults = {each.annotation: each.unrestricted for each in wanted if each in added}
    return template | {"metadata": metadata | {"annotations": annotations | defaults}, "spec": spec}


def given_variables(annotations: Collection[str]) -> tuple[Variable, ...]:
    """The variables that `with_variables` has added to a pod or a template with these annotations."""
    return tuple(each for each in VARIABLES if each.annotation in annotations)


def read_environments(spec: Json) -> Environments:
    """Only containers that hold a device count, so that a proxy or a log shipper does not. Where none holds
    one, the ordinary containers do."""
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    senders = [each for each in (*spec["containers"], *sidecars) if _holds_device(each)] or spec["containers"]
    return _shared(tuple(dict.fromkeys(map(_environment, senders))))


@lru_cache(maxsize=1024)
def _shared(environments: Environments) -> Environments:
    """Interns equal environments as one object, as thousands of pods have the same."""
    return environments


def _holds_device(container: Json) -> bool:
    resources = container.get("resources") or {}
    asked = (*(resources.get("limits") or ()), *(resources.get("requests") or ()))
    return bool(resources.get("claims")) or any("/" in name for name in asked)


def _environment(container: Json) -> Environment:
    given, own = set(), []
    for variable, entry in dict(_known(container.get("env") or ())).items():
        path = ((entry.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath")
        if path == variable.source["fieldPath"]:
            given.add(variable)
        else:
            value = str(entry.get("value", ""))
            own.append((variable, None if entry.get("valueFrom") or "$(" in value else value))
    return Environment(frozenset(given), tuple(own), _config_map(container))


def _known(entries: Iterable[Json]) -> Iterator[tuple[Variable, Json]]:
    return ((_BY_NAME[each["name"]], each) for each in entries if each.get("name") in _BY_NAME)


def _config_map(container: Json) -> str:
    for source in container.get("envFrom") or ():
        prefix = source.get("prefix") or ""
        if source.get("configMapRef") and any(name.startswith(prefix) for name in _BY_NAME):
            return str(source["configMapRef"].get("name") or "?")
    return ""
