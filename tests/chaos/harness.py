"""Jobs come and go on a small cluster with two operators, while seeded faults hit everything around them.

The seed fixes the faults and their order. Where in the operator's work each one lands is up to the machine.
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import urllib3

from leafwise.sandbox import ApiError
from leafwise.sandbox.operator_process import OperatorProcess
from tests.chaos.proxy import Proxy, Spoiler
from tests.support.auditor import Auditor
from tests.support.chart import NAMESPACE, RELEASE
from tests.support.cluster import Cluster
from tests.support.jobs import inference_job, live_pods, reaches, running, training_job, wire
from tests.support.workloads import plain_pod

JOBS = [f"job-{number}" for number in range(6)]
SERVICES = ["chat", "search"]
CANARIES = {"canary-train": 2, "canary-chat": 1}
CLASSES = dict.fromkeys([*JOBS, "canary-train", "last"], "bulk") | dict.fromkeys(
    [*SERVICES, "canary-chat"], "latency"
)
DEADLINE = 20
# A deadline cannot be enforced while nobody leads, or the API server is down.
OUTAGE = 40
_FAULTS_PER_ROUND = 6

QUICK_FAULTS = {
    "refused_write": 24,
    "lost_answer": 16,
    "dropped_watches": 8,
    "expired_watches": 8,
    "stranger": 10,
    "node_churn": 6,
    "job_made_again": 8,
    "placement_deleted": 8,
    "fabric_made_again": 4,
    "worker_crash": 4,
    "rotated_token": 1,
}
SLOW_FAULTS = {"kill_after_write": 2, "freeze": 1, "api_server_crash": 0.4, "etcd_crash": 0.4}


class Replica:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.plane, self.name = cluster.plane, name
        self.proxy = Proxy(self.plane.server, str(self.plane.ca_file))
        self.token = ""
        self.process = OperatorProcess(self.plane, self.new_token())
        self.start()

    def start(self) -> None:
        self.process.start(f"--lease={NAMESPACE}/{RELEASE}", f"--gang-deadline={DEADLINE}", wait=False)
        self._log_start = len(self.process.log())

    def new_token(self) -> Path:
        old, self.token = self.token, self.plane.service_account_token(NAMESPACE, RELEASE)
        staged = self.plane.write_kubeconfig(f"{self.name}-staged", self.token)
        staged.write_text(
            staged.read_text().replace(self.plane.server, f"http://127.0.0.1:{self.proxy.server_port}")
        )
        path = staged.replace(staged.with_name(f"{self.name}.kubeconfig"))
        self.proxy.revoked.add(f"Bearer {old}")
        return path

    @property
    def leads(self) -> bool:
        log = self.process.log()[self._log_start :]
        return self.process.running and log.rfind("Deciding") > log.rfind("Standing by")

    def stop(self) -> None:
        self.process.kill()
        self.proxy.shutdown()
        self.proxy.server_close()


class Chaos:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.random = cluster, random.Random(seed)
        self.injected = Counter[str]()
        self.leaves = wire(cluster, 2, 1, 4, 4, 4, 4)
        self.fabric = {key: cluster.get("Fabric", "compute")[key] for key in ("apiVersion", "kind", "spec")}
        self.auditor = Auditor(cluster, self.leaves, CLASSES, deadline=DEADLINE + OUTAGE)
        cluster.delete_all("Lease", namespace=NAMESPACE)
        self.replicas = [Replica(cluster, "one"), Replica(cluster, "two")]
        self.canaries: set[str] = set()
        self.nodes: list[str] = []

    def __enter__(self) -> "Chaos":
        return self

    def __exit__(self, *_: object) -> None:
        for replica in self.replicas:
            replica.stop()

    def start_canaries(self) -> None:
        """No fault is aimed at their pods or their nodes, so nothing may ever happen to them."""
        self.cluster.create(training_job("canary-train", 2))
        self.cluster.create(inference_job("canary-chat", 1, gpus=8, strategy={"type": "Recreate"}))
        pods = [pod for app, count in CANARIES.items() for pod in running(self.cluster, app, count)]
        reaches(self.cluster, "canary-train", "Running")
        self.canaries = {pod["metadata"]["uid"] for pod in pods}
        self.nodes = sorted(self.leaves.keys() - {pod["spec"]["nodeName"] for pod in pods})

    def inject(self, fault: str) -> None:
        """Each fault comes with something for the operator to do, and is given a moment to meet it."""
        self.leader()
        for step in (getattr(self, fault), self.work):
            with suppress(ApiError, urllib3.exceptions.HTTPError):  # Its object changed or went meanwhile.
                step()
        self.injected[fault] += 1
        time.sleep(self.random.uniform(0, 0.3))
        if self.injected.total() % _FAULTS_PER_ROUND == 0:
            self._let_it_recover()

    def _let_it_recover(self) -> None:
        """Without this a slow machine would drown in faults, and few gangs would get far enough to be hit."""

        def settled() -> bool:
            states = {each["spec"]["state"] for each in self.cluster.list("Placement")}
            return self.leader() and not states & {"Reserved", "Releasing", "Aborting"}

        self.cluster.wait_for(settled, "every gang to be bound or to wait", timeout=180)

    def draw(self, weights: dict[str, float]) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def leader(self) -> Replica:
        def leading() -> Replica | None:
            for replica in self.replicas:
                if not replica.process.running:
                    replica.process.kill()
                    replica.start()
            return next((replica for replica in self.replicas if replica.leads), None)

        return self.cluster.wait_for(leading, "a leader", timeout=120)

    def work(self) -> None:
        cluster, pick = self.cluster, self.random
        name, service, workers = pick.choice(JOBS), pick.choice(SERVICES), pick.randint(2, 7)
        replicas, gpus, preemptible, scales = (
            pick.randint(0, 6),
            pick.choice((2, 4)),
            pick.random() < 0.4,
            pick.random() < 0.3,
        )
        if scales:
            cluster.apply(inference_job(service, replicas, gpus))
        elif (job := cluster.find("TrainingJob", name)) is None:
            cluster.create(training_job(name, workers, preemptible=preemptible, maxRestarts=1))
        elif job.get("status", {}).get("phase") == "Running":
            cluster.kubelet.succeed(*(pod for pod in live_pods(cluster, name) if "nodeName" in pod["spec"]))
        elif job.get("status", {}).get("phase") in ("Succeeded", "Failed"):
            cluster.delete("TrainingJob", name)

    def refused_write(self) -> None:
        self.leader().proxy.spoilers.append(Spoiler(self.random.choice((409, 429, 500, 503))))

    def lost_answer(self) -> None:
        self.leader().proxy.spoilers.append(Spoiler(504, lands=True))

    def kill_after_write(self) -> None:
        """The write that it dies after is a random one of those that a new job takes."""
        leader, pid = self.leader(), self.leader().process.pid
        leader.proxy.spoilers.extend([None] * self.random.randint(0, 10))
        leader.proxy.spoilers.append(Spoiler(504, lands=True, then=lambda: os.kill(pid, signal.SIGKILL)))
        self.cluster.wait_for(lambda: self._stir() or not leader.process.running, "the leader to die")

    def freeze(self) -> None:
        self._stir()
        leader = self.leader()
        os.kill(leader.process.pid, signal.SIGSTOP)
        try:
            self.cluster.wait_for(lambda: any(each.leads for each in self.replicas if each is not leader))
            self._stir()
        finally:
            os.kill(leader.process.pid, signal.SIGCONT)
        self.cluster.wait_for(lambda: not leader.leads)

    def _stir(self) -> None:
        with suppress(ApiError):
            self.job_made_again(JOBS[0], 2)
        time.sleep(0.2)

    def api_server_crash(self) -> None:
        self.cluster.plane.crash("kube-apiserver")

    def etcd_crash(self) -> None:
        self.cluster.plane.crash("etcd")

    def dropped_watches(self) -> None:
        self.leader().proxy.break_watches(expired=False)

    def expired_watches(self) -> None:
        self.leader().proxy.break_watches(expired=True)

    def rotated_token(self) -> None:
        self.leader().new_token()

    def stranger(self) -> None:
        """It goes for a node that a gang has just been given, if there is one."""
        name, node = f"stranger-{self.random.randrange(2)}", self.random.choice(self.nodes)
        starting = (
            each["spec"] for each in self.cluster.list("Placement") if each["spec"]["state"] != "Bound"
        )
        node = next((spec["nodes"][0] for spec in starting if spec.get("nodes")), node)
        if self.cluster.find("Pod", name):
            self.cluster.delete("Pod", name)
        else:
            self.cluster.create(plain_pod(name, 8, nodeName=node))

    def node_churn(self) -> None:
        node = self.random.choice(self.nodes)
        if self.random.random() < 0.5:
            self.cluster.delete("Node", node)
            self.cluster.add_nodes([node])
        else:
            taint = {"key": "example.com/broken", "effect": "NoExecute"}
            self.cluster.patch("Node", node, {"spec": {"taints": [taint]}})
            self.cluster.patch("Node", node, {"spec": {"taints": None}})

    def job_made_again(self, name: str = "", workers: int = 0) -> None:
        name, workers = name or self.random.choice(JOBS), workers or self.random.randint(2, 7)
        with suppress(ApiError):
            self.cluster.delete("TrainingJob", name)
        self.cluster.create(training_job(name, workers))

    def placement_deleted(self) -> None:
        self.cluster.delete("Placement", self.random.choice([*JOBS, "canary-train"]))

    def fabric_made_again(self) -> None:
        with suppress(ApiError):
            self.cluster.delete("Fabric", "compute")
        self.cluster.create(self.fabric | {"metadata": {"name": "compute"}})

    def worker_crash(self) -> None:
        pods = live_pods(self.cluster, self.random.choice(JOBS))
        self.cluster.kubelet.fail(*[pod for pod in pods if "nodeName" in pod["spec"]][:1])

    def verify(self) -> None:
        """Once the faults stop, a job that needs every node but the canaries' starts: nothing has leaked."""
        cluster = self.cluster
        for replica in self.replicas:
            replica.proxy.spoilers.clear()
        self.leader()
        cluster.apply(self.fabric | {"metadata": {"name": "compute"}})
        cluster.add_nodes(name for name in self.nodes if not cluster.find("Node", name))
        strangers = ["stranger-0", "stranger-1"]
        for kind, names in {"TrainingJob": JOBS, "InferenceJob": SERVICES, "Pod": strangers}.items():
            for name in names:
                with suppress(ApiError):
                    cluster.delete(kind, name)
        cluster.create(training_job("last", len(self.nodes)))
        running(cluster, "last", len(self.nodes), timeout=180)
        cluster.wait_for(
            lambda: (
                [each["metadata"]["name"] for each in cluster.list("Placement")] == ["canary-train", "last"]
            )
        )
        assert {
            pod["metadata"]["uid"] for app in CANARIES for pod in live_pods(cluster, app)
        } == self.canaries
        self.auditor.verify()
        for replica in self.replicas:
            assert "Traceback" not in (log := replica.process.log()), log[log.index("Traceback") - 300 :][
                :4000
            ]
