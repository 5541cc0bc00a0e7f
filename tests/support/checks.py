"""Checks of the promises over a history of watch events.

They do no I/O and read no clock, so a table of made-up histories can show that each one is able to fail.
They share no code with the operator, and ignore its stamps. A workload is known by its pods' `app` label.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from leafwise.sandbox import Json

GPUS_PER_NODE = 8


def app_of(pod: Json) -> str:
    return pod["metadata"].get("labels", {}).get("app", "")


def workload_of(placement: Json) -> str:
    """The Placement of a labelled workload is named KIND.NAME, and a TrainingJob's NAME."""
    return placement["metadata"]["name"].rpartition(".")[2]


def is_deleted(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def gpus_of(pod: Json) -> int:
    limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
    return sum(int(each.get("nvidia.com/gpu", 0)) for each in limits)


def node_of(pod: Json) -> str | None:
    """The node that it is bound or pinned to. One that is deleted before it is bound will never run."""
    if "nodeName" in pod["spec"] or is_deleted(pod):
        return pod["spec"].get("nodeName")
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ())
    pins = (field["values"][0] for term in terms for field in term.get("matchFields", ())[-1:])
    return None if pod["spec"].get("schedulingGates") else next(pins, None)


def environment_of(pod: Json) -> dict[str, str]:
    """What its first container would see if it started now, as a kubelet reads the downward API."""
    annotations = pod["metadata"].get("annotations", {})
    fields = {f"metadata.annotations['{key}']": value for key, value in annotations.items()}
    return {
        each["name"]: each.get("value")
        or fields.get(each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath"), "")
        for each in pod["spec"]["containers"][0].get("env", ())
    }


class Event(NamedTuple):
    kind: str
    change: str
    obj: Json
    now: float


Pods = Mapping[str, Json]
"""By uid, the pods that exist and have not ended."""


class Breach(NamedTuple):
    """A broken promise: when it was found, what happened, and the objects that show it."""

    promise: int
    now: float
    what: str
    objects: tuple[Json, ...]


class Check:
    """One way to break a promise. `seen` counts the situations in which it could have been broken."""

    promise: int
    title: str

    def __init__(self, *situations: str) -> None:
        self.seen = Counter(dict.fromkeys(situations, 0))
        self.breaches: dict[str, Breach] = {}
        self._counted: set[tuple[str, object]] = set()

    def observe(self, event: Event, pods: Pods) -> None:
        """Called for every event, with the pods as they are after it."""

    def count(self, situation: str, key: object) -> None:
        """Counts a situation once for each key."""
        if (situation, key) not in self._counted:
            self._counted.add((situation, key))
            self.seen[situation] += 1

    def fail(self, now: float, what: str, objects: Iterable[Json]) -> None:
        """A breach that lasts is recorded once, as it was at first."""
        self.breaches.setdefault(what, Breach(self.promise, now, what, tuple(objects)))


class Audit:
    """Keeps track of the pods, and shows every event to every check."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self.checks = list(checks)
        self.pods: dict[str, Json] = {}

    @property
    def breaches(self) -> list[Breach]:
        """The earliest first."""
        found = [breach for check in self.checks for breach in check.breaches.values()]
        return sorted(found, key=lambda breach: breach.now)

    def observe(self, event: Event) -> None:
        if event.kind == "Pod":
            pod = event.obj
            if event.change == "DELETED" or pod["status"]["phase"] in ("Succeeded", "Failed"):
                self.pods.pop(pod["metadata"]["uid"], None)
            else:
                self.pods[pod["metadata"]["uid"]] = pod
        for check in self.checks:
            check.observe(event, self.pods)


class Isolation(Check):
    """A pod counts from the moment that it is pinned until it has ended.

    It uses the leaves of the devices that its NCCL_IB_HCA selects, where rail N is mlx5_N. Two pods may share
    one only on different service levels, and only if the latency pod has asked for no more than a lane.
    """

    promise, title = 1, "latency and bulk pods share no leaf"

    def __init__(self, leaves: Mapping[str, tuple[str, ...]], classes: Mapping[str, str]) -> None:
        super().__init__("latency pods placed", "bulk pods placed")
        self._leaves, self._classes = leaves, classes

    def observe(self, event: Event, pods: Pods) -> None:
        if event.kind != "Pod":
            return
        levels: dict[str, dict[str, set[str]]] = {"latency": defaultdict(set), "bulk": defaultdict(set)}
        placed = []
        for uid, pod in pods.items():
            traffic_class = self._classes.get(app_of(pod))
            cables = self._leaves.get(node_of(pod), ())
            separation = pod["metadata"].get("annotations", {}).get("leafwise.dev/separation", "Lane")
            if traffic_class in levels and cables and separation != "None":
                variables = environment_of(pod)
                leaves = [leaf for rail, leaf in enumerate(cables) if _selects(variables, f"mlx5_{rail}")]
                for leaf in leaves:
                    levels[traffic_class][leaf].add(
                        variables.get("NCCL_IB_SL", "") if separation == "Lane" else ""
                    )
                placed.append((pod, leaves))
                self.count(f"{traffic_class} pods placed", uid)
        latency, bulk = levels.values()
        both = latency.keys() & bulk.keys()
        shared = {leaf for leaf in both if "" in latency[leaf] | bulk[leaf] or latency[leaf] & bulk[leaf]}
        if shared:
            sharers = [pod for pod, leaves in placed if shared.intersection(leaves)]
            self.fail(event.now, f"shared leaves: {sorted(shared)}", sharers)


def _selects(variables: Mapping[str, str], device: str) -> bool:
    wanted = variables.get("NCCL_IB_HCA", "")
    return (
        device in wanted[1:].split(",")
        if wanted.startswith("=")
        else device.startswith(tuple(wanted.split(",")))
    )


class DoubleBooking(Check):
    """Pods of other apps are strangers, which may land anywhere."""

    promise, title = 3, "no GPU is booked twice"

    def __init__(self, apps: Collection[str]) -> None:
        super().__init__("pods placed")
        self._apps = apps

    def observe(self, event: Event, pods: Pods) -> None:
        if event.kind != "Pod":
            return
        gpus = Counter[str]()
        for uid, pod in pods.items():
            node = node_of(pod)
            if node and app_of(pod) in self._apps:
                gpus[node] += gpus_of(pod)
                self.count("pods placed", uid)
        overbooked = [node for node, count in gpus.items() if count > GPUS_PER_NODE]
        if overbooked:
            there = [pod for pod in pods.values() if node_of(pod) in overbooked]
            self.fail(event.now, f"double booked: {overbooked}", there)


class WholeGangs(Check):
    """A gang is the pods of one Job, or of one owner if their app is in `replacing`.

    The owners in `replacing` replace a lost pod while the others run on, and the replacement may have to
    wait. So once such a gang has been whole, it is let off until it has no bound pod left.
    """

    promise, title = 2, "a gang is bound whole by its deadline, or not at all"

    def __init__(self, deadline: float, replacing: Collection[str] = ()) -> None:
        super().__init__("gangs bound whole")
        self._deadline, self._replacing = deadline, replacing
        self._half_since: dict[str, float] = {}
        self._whole: set[str] = set()

    def observe(self, event: Event, pods: Pods) -> None:
        # First, so that the event which ends a half gang does not hide how long it lasted.
        for gang, since in self._half_since.items():
            if event.now - since > self._deadline:
                members = [pod for pod in pods.values() if self._gang_of(pod) == gang]
                self.fail(event.now, f"half a gang past its deadline: {gang}", members)
        bound: dict[str, set[bool]] = {}
        let_off = set()
        for pod in pods.values():
            gang = self._gang_of(pod)
            if gang and not is_deleted(pod):
                bound.setdefault(gang, set()).add("nodeName" in pod["spec"])
                if app_of(pod) in self._replacing and gang in self._whole:
                    let_off.add(gang)
        whole = {gang for gang, each in bound.items() if each == {True}}
        self.seen["gangs bound whole"] += len(whole - self._whole)
        self._whole = whole | {gang for gang in self._whole if True in bound.get(gang, ())}
        self._half_since = {
            gang: self._half_since.get(gang, event.now)
            for gang, each in bound.items()
            if len(each) == 2 and gang not in let_off
        }

    def _gang_of(self, pod: Json) -> str | None:
        meta = pod["metadata"]
        if app_of(pod) in self._replacing:
            uid = next((owner["uid"] for owner in meta.get("ownerReferences", ())), None)
        else:
            uid = meta.get("labels", {}).get("batch.kubernetes.io/controller-uid")
        return uid and f"{app_of(pod)} ({uid})"


class Availability(Check):
    """`least` is by app, and holds from the moment that it has first had that many ready pods."""

    promise, title = 5, "a service keeps the ready replicas that its budget asks for"

    def __init__(self, least: Mapping[str, int]) -> None:
        super().__init__("services at their budget")
        self._least = least
        self._reached: set[str] = set()

    def observe(self, event: Event, pods: Pods) -> None:
        app = app_of(event.obj)
        if event.kind != "Pod" or app not in self._least:
            return
        its = [pod for pod in pods.values() if app_of(pod) == app]
        ready = sum(_is_ready(pod) for pod in its)
        if ready >= self._least[app]:
            self._reached.add(app)
            self.count("services at their budget", app)
        elif app in self._reached:
            self.fail(event.now, f"{app} is down to {ready} ready replicas", [event.obj, *its])


def _is_ready(pod: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and not is_deleted(pod)
