"""From a fabric dump to training placed away from inference, beside what the plain scheduler does."""

import shlex
from dataclasses import dataclass

import yaml

from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox.client import Json
from leafwise.sandbox.demo.jobs import CHAT, FINETUNE, PRETRAIN, DemoJob
from leafwise.sandbox.demo.seating import LEGEND, Seating, draw, read_seating
from leafwise.sandbox.demo.stage import Stage, find_condition
from leafwise.sandbox.nodes import add_nodes


@dataclass(frozen=True, kw_only=True)
class PlainOutcome:
    with_pretrain: Seating
    finetune_workers_started_early: int
    with_finetune: Seating


class Story:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._plane, self._out = stage, stage.plane, stage.narrator
        self._api = stage.plane.client

    def tell(self) -> list[str]:
        """Returns commands to try next."""
        self._discover_the_fabric()
        self._stage.start_operator("compute")
        plain = self._run_the_plain_scheduler()
        self._place_both_classes(plain)
        self._let_a_job_wait(plain)
        self._make_room(plain)
        return [
            "kubectl get leafwise",
            "leafwise map",
            "leafwise explain finetune",
            "kubectl scale inferencejob chat --replicas 200",
            "leafwise explain chat",
            f"kubectl delete -f {shlex.quote(str(self._plane.folder / 'finetune.yaml'))}",
        ]

    def _discover_the_fabric(self) -> None:
        self._out.step("Read the cabling from a fabric dump")
        spec = rail_optimised(groups=6, nodes_per_group=8, rails=8, groups_per_spine=3)
        graph = build_graph("compute", spec)
        nodes = add_nodes(self._api, graph.attachments)
        dump = self._plane.folder / "dump.txt"
        dump.write_text(write_dump(spec))
        self._out.say(
            f"The cluster has {len(nodes)} nodes of 8 GPUs, on a generated {len(graph.rails)}-rail "
            "InfiniBand fabric. dump.txt describes it as ibnetdiscover would."
        )
        self._out.command("leafwise discover dump.txt | kubectl apply -f -")
        fabric = self._stage.leafwise("discover", str(dump))
        self._out.say(self._plane.run("kubectl", "apply", "-f", "-", stdin=fabric).stdout)

    def _run_the_plain_scheduler(self) -> PlainOutcome:
        self._out.step("For comparison, give three jobs to the plain kube-scheduler")
        for job in (CHAT, PRETRAIN, FINETUNE):
            kind = job.plain_manifest()["kind"]
            self._out.show([f"{job.name:<9} a {kind} of {job.pods} pods x {job.gpus} GPU"])
        for job in (CHAT, PRETRAIN):
            self._api.create(job.plain_manifest())
            self._stage.running(job, plain=True)
        with_pretrain = self._seating(PRETRAIN, plain=True)
        self._api.create(FINETUNE.plain_manifest())
        tried = self._stage.wait(
            lambda: self._pods_once_all_were_tried(FINETUNE), "kube-scheduler to try finetune"
        )
        self._plane.kubelet.succeed(*self._stage.running(PRETRAIN, plain=True))
        outcome = PlainOutcome(
            with_pretrain=with_pretrain,
            finetune_workers_started_early=sum("nodeName" in pod["spec"] for pod in tried),
            with_finetune=self._seating(FINETUNE, plain=True),
        )
        for kind in ("Deployment", "Job"):
            self._api.delete_all(kind)
        self._stage.wait(lambda: not self._api.list("Pod"), "the plain jobs' pods to go")
        self._out.say("Its choices are recorded for the steps below. The cluster is empty again.")
        return outcome

    def _place_both_classes(self, plain: PlainOutcome) -> None:
        self._out.step("Give the same pods to Leafwise: inference, then training")
        for job in (CHAT, PRETRAIN):
            self._apply(job)
            self._stage.running(job)
        self._compare(plain.with_pretrain, PRETRAIN)
        self._out.show([""])
        self._out.say(LEGEND)

    def _let_a_job_wait(self, plain: PlainOutcome) -> None:
        self._out.step("A job that does not fit waits, and says why")
        self._apply(FINETUNE)
        self._stage.wait_for_reason(FINETUNE)
        self._stage.get("trainingjobs")
        self._out.command(f"leafwise explain {FINETUNE.name}")
        self._out.show(["", self._stage.leafwise("explain", FINETUNE.name)], indent="")
        self._out.show([""])
        early = plain.finetune_workers_started_early
        self._out.say(
            f"It has {len(self._api.list('Pod', labels=FINETUNE.selector(plain=False)))} pods meanwhile. "
            f"The plain scheduler started {early} of its {FINETUNE.pods} workers"
            + (f", which held {early * FINETUNE.gpus} GPUs idle." if early < FINETUNE.pods else ".")
        )

    def _make_room(self, plain: PlainOutcome) -> None:
        self._out.step("When pretrain finishes, finetune starts by itself")
        self._plane.kubelet.succeed(*self._stage.running(PRETRAIN))
        self._wait_for_phase(PRETRAIN, "Succeeded")
        self._wait_for_phase(FINETUNE, "Running")
        self._stage.get("trainingjobs")
        self._compare(plain.with_finetune, FINETUNE)

    def _compare(self, plain: Seating, training: DemoJob) -> None:
        self._wait_for_phase(training, "Running")
        self._out.show(["", *draw({"plain kube-scheduler": plain, "Leafwise": self._seating(training)})])

    def _apply(self, job: DemoJob) -> None:
        path = self._plane.folder / f"{job.name}.yaml"
        path.write_text(yaml.safe_dump(job.manifest(), sort_keys=False))
        self._out.command(f"kubectl apply -f {path.name}")
        self._out.say(self._plane.run("kubectl", "apply", "-f", path).stdout)

    def _seating(self, training: DemoJob, *, plain: bool = False) -> Seating:
        replicas, workers = self._stage.running(CHAT, plain=plain), self._stage.running(training, plain=plain)
        return read_seating(self._api.list("Node"), replicas, workers)

    def _pods_once_all_were_tried(self, job: DemoJob) -> list[Json] | None:
        pods = self._api.list("Pod", labels=job.selector(plain=True))
        tried = [pod for pod in pods if find_condition(pod, "PodScheduled")]
        return tried if len(tried) == job.pods else None

    def _wait_for_phase(self, job: DemoJob, phase: str) -> None:
        self._stage.wait(
            lambda: self._api.get(job.kind, job.name).get("status", {}).get("phase") == phase,
            f"{job.name} to be {phase}",
        )
