"""The planner's verdict on a pod's constraints, beside that of the real kube-scheduler on the unpinned pod.

Each node has a resource of its own. A pod that asks for one can go on that node only, while its spread
constraints still see every domain. So each pod gets a verdict on one node, and stays if it is bound.
"""

import time
from collections import Counter
from queue import SimpleQueue
from random import Random

from leafwise.api.network import TrafficClass
from leafwise.controllers.cache import Cache
from leafwise.placement.demands import Service
from leafwise.placement.inputs import Policy, SchedulingInput
from leafwise.placement.planner import plan
from leafwise.workload.settings import Settings
from tests.support.constraints import HOST, ZONE, affinity
from tests.support.workloads import plain_pod

ROUNDS, PODS_A_ROUND = 6, 30
NODES = {
    "n0": {ZONE: "x", "rack": "1", "pool": "p"},
    "n1": {ZONE: "x", "rack": "2", "pool": "p"},
    "n2": {ZONE: "y", "rack": "2", "pool": "p"},
    "n3": {ZONE: "y"},
    "n4": {ZONE: "z", "rack": "3"},
    "n5": {"pool": "p"},
}
TAINTED = "n4"


class Pods:
    """Random pods that can each go on one node."""

    def __init__(self, seed, namespaces):
        self.random, self.namespaces = Random(seed), namespaces

    def some(self, chance, **fields):
        return {key: value for key, value in fields.items() if self.random.random() < chance}

    def selecting(self, key):
        choice = self.random.choice
        other = {"key": "app", "operator": "NotIn", "values": [choice("ab")]}
        selector = choice([*[{"matchLabels": {"app": choice("aab")}}] * 6, {"matchExpressions": [other]}, {}])
        by_revision = self.some(0.25 if selector else 0, matchLabelKeys=["revision"])
        return {"topologyKey": key, **self.some(0.95, labelSelector=selector)}, by_revision

    def spread(self, key):
        term, by_revision = self.selecting(key)
        options = self.some(0.3, minDomains=3, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor")
        hard = {"whenUnsatisfiable": "DoNotSchedule", "maxSkew": self.random.choice([1, 1, 1, 2])}
        return term | hard | options | (by_revision if "labelSelector" in term else {})

    def term(self):
        term, by_revision = self.selecting(self.random.choice([ZONE, HOST, HOST, "rack"]))
        if by_revision and self.random.random() < 0.5:
            by_revision = {"mismatchLabelKeys": ["revision"]}
        selector = self.random.choice([{}, {"matchLabels": {"tier": "gold"}}])
        scope = self.some(0.25, namespaces=[self.random.choice(self.namespaces)], namespaceSelector=selector)
        return term | scope | (by_revision if "labelSelector" in term else {})

    def make(self, name):
        random = self.random
        node = random.choice(list(NODES))
        keys = random.sample([ZONE, HOST, "rack"], random.choice([0, 1, 1, 2]))
        near, anti = ([self.term() for _ in range(random.choice([0] * 8 + [1, 1, 2]))] for _ in range(2))
        pod = plain_pod(
            name,
            topologySpreadConstraints=[self.spread(key) for key in keys],
            affinity=affinity(near, anti),
            **self.some(0.3 if "pool" in NODES[node] else 0, nodeSelector={"pool": "p"}),
            **self.some(
                1 if node == TAINTED else 0.3, tolerations=[{"key": "special", "operator": "Exists"}]
            ),
        )
        pod["spec"]["containers"][0]["resources"] = {"limits": {f"example.com/{node}": 1}}
        labels = {"app": random.choice("aaab"), "revision": random.choice("12")}
        pod["metadata"] |= {"namespace": self.namespaces[random.random() < 0.2], "labels": labels}
        return pod


def planned(cache, raw):
    """The planner's reason for keeping this pod waiting, or None."""
    pod = cache.pods.read(raw)
    replica = Service(
        ref="pod",
        traffic_class=TrafficClass.LIGHT,
        requirements=pod.requirements,
        identities=(pod.identity,),
        waiting=1,
    )
    return plan(cache.state.snapshot(), SchedulingInput(services=[replica]), Policy(), 0).pending.get("pod")


def scheduled(events, uid):
    """The pod once kube-scheduler has bound or refused it."""
    while True:
        pod = events.get(timeout=60)
        conditions = pod["status"].get("conditions", ())
        is_judged = "nodeName" in pod["spec"] or any(
            each.get("reason") == "Unschedulable" for each in conditions
        )
        if pod["metadata"]["uid"] == uid and is_judged:
            return pod


def test_the_planner_admits_nothing_that_kube_scheduler_refuses(cluster):
    namespaces = [cluster.namespace, cluster.new_namespace({"tier": "gold"})]
    for name, labels in NODES.items():
        taints = [{"key": "special", "effect": "NoSchedule"}] * (name == TAINTED)
        cluster.add_nodes([name], labels=labels, taints=taints, resources={f"example.com/{name}": "100"})
    cluster.wait_for(lambda: sum(len(each["spec"].get("taints", ())) for each in cluster.list("Node")) == 1)
    for name in NODES:  # Once these are bound, kube-scheduler too has seen every node become ready.
        tolerations = [{"key": "special", "operator": "Exists"}]
        cluster.create(plain_pod(name, nodeSelector={HOST: name}, tolerations=tolerations))
    cluster.wait_for(lambda: all("nodeName" in each["spec"] for each in cluster.list("Pod")))
    events = SimpleQueue()
    cluster.watch("Pod", lambda _, pod: events.put(pod))
    cluster.kubelet.hold_termination()
    verdicts = Counter()

    for seed in range(ROUNDS):
        for namespace in namespaces:
            cluster.delete_all("Pod", namespace=namespace, grace_seconds=0)
        cache, pods, has_terminating = Cache(Settings(), time.time), Pods(seed, namespaces), False
        for store, kind in ((cache.nodes, "Node"), (cache.namespaces, "Namespace")):
            for raw in cluster.list(kind):
                store.put(store.read(raw))
        for number in range(PODS_A_ROUND):
            raw = cluster.create(pods.make(f"pod-{seed}-{number}"))
            name, namespace, spec = raw["metadata"]["name"], raw["metadata"]["namespace"], raw["spec"]
            pending, raw = planned(cache, raw), scheduled(events, raw["metadata"]["uid"])
            if "nodeName" not in raw["spec"]:
                assert pending, f"kube-scheduler refuses {name}: {raw['status']['conditions']} {spec}"
                verdicts["refused"] += 1
                cluster.delete("Pod", name, namespace=namespace, grace_seconds=0)
                continue
            # The planner is stricter in two ways: it foresees the pin, and that a terminating pod will go.
            excuses = ["whose minDomains allows", *["its pod affinity"] * has_terminating]
            assert not pending or any(each in pending.message for each in excuses), (
                f"{name}: {pending} {spec}"
            )
            verdicts["stricter" if pending else "bound"] += 1
            if pods.random.random() < 0.15:
                cluster.delete("Pod", name, namespace=namespace)
                raw, has_terminating = cluster.get("Pod", name, namespace=namespace), True
            cache.pods.put(cache.pods.read(raw))

    cluster.kubelet.resume_termination()
    print(verdicts)
    assert min(verdicts["bound"], verdicts["refused"]) > ROUNDS * PODS_A_ROUND / 4, verdicts
