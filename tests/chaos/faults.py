"""The faults, a method for each, and how often each is drawn."""

import math
import os
import random
import signal
import time
from collections.abc import Collection
from contextlib import suppress

from leafwise.sandbox import ApiError
from tests.chaos.drills import HEAD, KEEPER
from tests.chaos.proxy import Spoiler, Trouble
from tests.chaos.replica import Replicas
from tests.chaos.tenant import Tenant
from tests.chaos.workloads import GANGS, WITH_VOLUME, Workloads, placement_name
from tests.chaos.zones import FABRIC, NODES, ZONE
from tests.support.cluster import Cluster
from tests.support.jobs import live_pods
from tests.support.workloads import plain_pod

QUICK_FAULTS = {
    "refused_write": 20,
    "lost_answer": 14,
    "dropped_watches": 7,
    "expired_watches": 7,
    "slow_dry_runs": 4,
    "failing_dry_runs": 4,
    "slow_reads": 4,
    "failing_reads": 4,
    "stranger": 9,
    "node_churn": 6,
    "job_made_again": 7,
    "placement_deleted": 7,
    "fabric_made_again": 4,
    "worker_crash": 4,
    "rotated_token": 1,
    "deep_nesting": 1.5,
    "huge_quantity": 2,
    "huge_duration": 1,
}
SLOW_FAULTS = {
    "kill_after_write": 1.5,
    "troubled_takeover": 1.5,
    "freeze": 0.7,
    "api_server_crash": 0.4,
    "etcd_crash": 0.4,
}
CONTROL_PLANE_FAULTS = ("api_server_crash", "etcd_crash")
STRANGERS = ("stranger-0", "stranger-1")
_TROUBLES = ("slow_dry_runs", "failing_dry_runs", "slow_reads", "failing_reads")
# Trouble with only these is the worst: the gangs that must stay out of their way are looked up as usual.
_PROTECTED = (KEEPER, HEAD, "weights", "dataset")


class Faults:
    def __init__(
        self, cluster: Cluster, replicas: Replicas, workloads: Workloads, seed: int, without: Collection[str]
    ) -> None:
        self._cluster, self._replicas, self._workloads = cluster, replicas, workloads
        self._random = random.Random(seed)
        self.tenant = Tenant(cluster, seed)
        self._troubles = [name for name in _TROUBLES if name not in without]

    def lift(self) -> None:
        """Ends what is still to come of the faults in the proxies."""
        for replica in self._replicas:
            replica.proxy.spoilers.clear()
            replica.proxy.troubles = []

    def refused_write(self) -> None:
        self._replicas.leader().proxy.spoilers.append(Spoiler(self._random.choice((409, 429, 500, 503))))

    def lost_answer(self) -> None:
        self._replicas.leader().proxy.spoilers.append(Spoiler(504, lands=True))

    def dropped_watches(self) -> None:
        self._replicas.leader().proxy.break_watches(expired=False)

    def expired_watches(self) -> None:
        self._replicas.leader().proxy.break_watches(expired=True)

    def rotated_token(self) -> None:
        self._replicas.leader().new_token()

    def slow_dry_runs(self) -> None:
        self._brief_trouble("slow_dry_runs")

    def failing_dry_runs(self) -> None:
        self._brief_trouble("failing_dry_runs")

    def slow_reads(self) -> None:
        self._brief_trouble("slow_reads")

    def failing_reads(self) -> None:
        self._brief_trouble("failing_reads")

    def troubled_takeover(self) -> None:
        """The leader resigns. The next has looked nothing up yet, and for a while it cannot."""
        leader = self._replicas.leader()
        names = self._random.sample(self._troubles, min(2, len(self._troubles)))
        troubles = [self._trouble(name, _PROTECTED) for name in names]
        leader.process.stop()
        self._replicas.leader()
        for trouble in troubles:
            trouble.until = time.monotonic() + 6

    def _brief_trouble(self, name: str) -> None:
        """It hits every workload for a moment, a new job among them, and the protected ones for longer."""
        self._trouble(name, ()).until = time.monotonic() + self._random.uniform(0.5, 1.5)
        self._trouble(name, _PROTECTED).until = time.monotonic() + self._random.uniform(2, 5)
        self._workloads.make_again(WITH_VOLUME)

    def _trouble(self, name: str, about: Collection[str]) -> Trouble:
        slow = name.startswith("slow")
        trouble = Trouble(
            dry_runs=name.endswith("dry_runs"),
            about=about,
            delay=self._random.uniform(2.5, 4) if slow else 0,
            status=None if slow else self._random.choice((429, 500, 503)),
            until=math.inf,
        )
        for replica in self._replicas:
            replica.proxy.add_trouble(trouble)
        return trouble

    def kill_after_write(self) -> None:
        """The write that it dies after is a random one of those that a new job takes."""
        leader = self._replicas.leader()
        pid = leader.process.pid
        leader.proxy.spoilers.extend([None] * self._random.randint(0, 10))
        leader.proxy.spoilers.append(Spoiler(504, lands=True, then=lambda: os.kill(pid, signal.SIGKILL)))
        self._cluster.wait_for(
            lambda: self._cause_writes() or not leader.process.running, "the leader to die"
        )

    def freeze(self) -> None:
        self._cause_writes()
        leader = self._replicas.leader()
        os.kill(leader.process.pid, signal.SIGSTOP)
        try:
            self._cluster.wait_for(lambda: any(each.leads for each in self._replicas if each is not leader))
            self._cause_writes()
        finally:
            os.kill(leader.process.pid, signal.SIGCONT)
        self._cluster.wait_for(lambda: not leader.leads)

    def _cause_writes(self) -> None:
        with suppress(ApiError):
            self._workloads.make_again("job-0", 2)
        time.sleep(0.2)

    def api_server_crash(self) -> None:
        self._cluster.plane.crash("kube-apiserver")

    def etcd_crash(self) -> None:
        self._cluster.plane.crash("etcd")

    def stranger(self) -> None:
        """It goes for a node of the open zone that a gang has just been given, if there is one."""
        name, fallback = self._random.choice(STRANGERS), self._random.choice(NODES["open"])
        specs = (each["spec"] for each in self._cluster.list("Placement"))
        given = (node for spec in specs if spec["state"] != "Bound" for node in spec.get("nodes", ()))
        node = next((node for node in given if node in NODES["open"]), fallback)
        if self._cluster.find("Pod", name):
            self._cluster.delete("Pod", name)
        else:
            self._cluster.create(plain_pod(name, 8, nodeName=node))

    def node_churn(self) -> None:
        node = self._random.choice(NODES["open"])
        if self._random.random() < 0.5:
            self._cluster.delete("Node", node)
            self._cluster.add_nodes([node], labels={ZONE: "open"})
        else:
            taint = {"key": "example.com/broken", "effect": "NoExecute"}
            self._cluster.patch("Node", node, {"spec": {"taints": [taint]}})
            self._cluster.patch("Node", node, {"spec": {"taints": None}})

    def job_made_again(self) -> None:
        self._workloads.make_again(self._random.choice(list(GANGS)))

    def placement_deleted(self) -> None:
        self._cluster.delete("Placement", self._random.choice([*map(placement_name, GANGS), "canary-train"]))

    def fabric_made_again(self) -> None:
        with suppress(ApiError):
            self._cluster.delete("Fabric", "compute")
        self._cluster.create(FABRIC)

    def worker_crash(self) -> None:
        pods = live_pods(self._cluster, self._random.choice(list(GANGS)))
        self._cluster.kubelet.fail(*[pod for pod in pods if "nodeName" in pod["spec"]][:1])

    def deep_nesting(self) -> None:
        self.tenant.store("deep_nesting")

    def huge_quantity(self) -> None:
        self.tenant.store("huge_quantity")

    def huge_duration(self) -> None:
        self.tenant.store("huge_duration")
