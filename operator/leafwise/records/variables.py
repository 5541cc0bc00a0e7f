"""The environment variables that keep a container to its rails and its lane.

A container's `env` is fixed when its pod is created, before any node is chosen. So each variable refers to an
annotation of the pod, which the kubelet reads only when it starts the container. The annotation begins with a
value that restricts nothing, and the patch that ungates the pod fills it in.
"""

import re
from collections.abc import Collection, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from leafwise.api import names
from leafwise.api.base import Json
from leafwise.api.partition import LaneMarks, Partition
from leafwise.fabric.devices import DeviceKind, Devices

_RANGE = re.compile(r"(.*?)\[([0-9]{1,9})-([0-9]{1,9})\](.*)")
_LEADING_NUMBER = re.compile(r"\s*([0-9]{1,9})")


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
    """The value for which its library does what it does by default. Like any other, it hides a value from the
    image or from the library's configuration file."""
    alternative: str = ""
    """Another variable that makes the same choice, and that the library ignores once this one is set."""

    @property
    def all_names(self) -> tuple[str, ...]:
        """The names by which a user can make this choice."""
        return (self.name, self.alternative) if self.alternative else (self.name,)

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

    def spell(self, devices: Sequence[str], kind: DeviceKind, known: Collection[str] = ()) -> str:
        """These devices and no others. `known` has the names of all the fabric's ports.

        NCCL matches by prefix unless the list starts with `=`. It takes every port of an adapter that is
        named without one, so the first port is spelled out where another is known.
        """
        if kind is DeviceKind.RDMA:
            with_more_ports = {name.partition(":")[0] for name in (*devices, *known) if ":" in name}
            bare = {name for name in devices if ":" in name or (self.is_nccl and name not in with_more_ports)}
            devices = [name if name in bare else f"{name}:1" for name in devices]
        return ("=" if self.is_nccl else "") + ",".join(devices)

    def matches(self, value: str, device: str) -> bool:
        """Whether its library could use this device, given a value that the user has set.

        No library strips spaces, so `^mlx5_0, mlx5_1` does not exclude mlx5_1.
        """
        if self.name.startswith("GLOO_"):
            return len(value) <= 1 or device in value.split(",")
        listed = value.removeprefix("^")
        is_prefix = self.is_nccl and not listed.startswith("=")
        if self.is_nccl:
            listed = listed.removeprefix("=")
        entries = [entry for entry in listed.split(",") if entry]
        if not entries or entries == [self.unrestricted]:
            return True
        if self.name.startswith("UCX_"):
            is_listed = any(_ucx_lists(entry, device) for entry in entries)
        else:
            has_ports = self.selects is Selects.RDMA_DEVICES
            is_listed = any(_lists(entry, device, is_prefix, has_ports) for entry in entries)
        return is_listed != value.startswith("^")


def _lists(entry: str, device: str, is_prefix: bool, has_ports: bool) -> bool:
    """For NCCL and NVSHMEM, whose entries are `name[:port[:more]]`."""
    wanted, wanted_port, *_ = f"{entry}:".split(":")
    name, _colon, port = device.partition(":")
    if not wanted or not (name.startswith(wanted) if is_prefix else name == wanted):
        return False
    if not has_ports or wanted_port in ("", "-1"):
        return True
    number = _LEADING_NUMBER.match(wanted_port)
    return number is not None and int(number[1]) == int(port or 1)


def _ucx_lists(entry: str, device: str) -> bool:
    """UCX's entries are `name[:port]`, and may hold one range, as in `mlx5_[0-3]:1`."""
    name, _, port = device.partition(":")
    spellings = (name, f"{name}:{port or 1}")
    ranged = _RANGE.fullmatch(entry)
    if ranged is None:
        return entry in spellings
    before, first, last, after = ranged.groups()
    pattern = f"{re.escape(before)}(0|[1-9][0-9]*){re.escape(after)}"
    found = filter(None, (re.fullmatch(pattern, each) for each in spellings))
    return any(int(first) <= int(each[1]) <= int(last) for each in found)


VARIABLES = (
    Variable("NCCL_IB_HCA", Selects.RDMA_DEVICES),
    Variable("NVSHMEM_HCA_LIST", Selects.RDMA_DEVICES, alternative="NVSHMEM_HCA_PE_MAPPING"),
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
_MULTUS = "k8s.v1.cni.cncf.io/networks"
_RDMA_RESOURCE = re.compile("rdma|roce|mlnx|hca", re.IGNORECASE)
_NAMES = frozenset(name for variable in VARIABLES for name in variable.all_names)


class Environment(NamedTuple):
    """Where one container's network variables come from."""

    given: frozenset[Variable] = frozenset()
    """Those that Leafwise fills in."""
    own: tuple[tuple[Variable, str | None], ...] = ()
    """Those that the user sets, with the value. It is None where only the kubelet will know it."""
    config_map: str = ""
    """A ConfigMap in its `envFrom`, which may set any of them."""
    asks_for_rdma: bool = False
    """Whether it has a resource that is named like an RDMA device plugin's."""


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
    ConfigMap gets none unless the pod allows it, because `env` would overrule that. A reference that was
    copied from another pod gets its annotation, or it would never be filled in.
    """
    if not wanted:
        return template
    metadata, spec = template.get("metadata") or {}, dict(template["spec"])
    annotations = metadata.get("annotations") or {}
    overrides = annotations.get(names.OVERRIDE_ANNOTATION, "").strip().lower() == "true"
    added: set[Variable] = set()
    if not (spec.get("hostNetwork") or spec.get("resourceClaims") or _MULTUS in annotations):
        # The pod has none of its node's interfaces, and gloo and NCCL fail on a name that they cannot find.
        has_rdma = any(each.selects is Selects.RDMA_DEVICES for each in wanted)
        unusable = (Selects.INTERFACES,) if has_rdma else (Selects.INTERFACES, Selects.EITHER)
        wanted = [each for each in wanted if each.selects not in unusable]

    def furnished(container: Json) -> Json:
        own = container.get("env") or []
        taken = {each.get("name") for each in own}
        missing = [each for each in wanted if taken.isdisjoint(each.all_names)]
        added.update(each for each in _environment(container).given if each.annotation not in annotations)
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
    defaults = {each.annotation: each.unrestricted for each in VARIABLES if each in added}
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
    return bool((container.get("resources") or {}).get("claims") or _extended_resources(container))


def _extended_resources(container: Json) -> list[str]:
    resources = container.get("resources") or {}
    return [name for side in ("limits", "requests") for name in resources.get(side) or () if "/" in name]


def _environment(container: Json) -> Environment:
    # Of two entries with one name, the kubelet takes the last.
    entries = {each["name"]: each for each in container.get("env") or () if each.get("name") in _NAMES}
    given, own = set(), []
    for variable in VARIABLES if entries else ():
        entry = entries.get(variable.name) or entries.get(variable.alternative)
        if entry is None:
            continue
        path = ((entry.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath")
        if path == variable.source["fieldPath"]:
            given.add(variable)
        else:
            value = str(entry.get("value") or "")
            own.append((variable, None if entry.get("valueFrom") or "$(" in value else value))
    asks_for_rdma = any(map(_RDMA_RESOURCE.search, _extended_resources(container)))
    return Environment(frozenset(given), tuple(own), _config_map(container), asks_for_rdma)


def _config_map(container: Json) -> str:
    for source in container.get("envFrom") or ():
        prefix = source.get("prefix") or ""
        if source.get("configMapRef") and any(name.startswith(prefix) for name in _NAMES):
            return str(source["configMapRef"].get("name") or "?")
    return ""
