"""A cluster of one leaf group: a service closes all of it to training, until the two share it by rails."""

import json

from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox.client import Json
from leafwise.sandbox.demo.jobs import DemoJob
from leafwise.sandbox.demo.stage import Stage
from leafwise.views.explain_text import command_lines

_CHAT = DemoJob(name="chat", pods=2, gpus=1, serves=True)
_GANGS = (DemoJob(name="vision", pods=16, gpus=8), DemoJob(name="speech", pods=15, gpus=8))
_VARIABLE = "NCCL_IB_HCA"


class OneGroup:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._plane, self._out = stage, stage.plane, stage.narrator

    def tell(self) -> None:
        self._let_training_wait()
        self._share_by_rails()

    def _let_training_wait(self) -> None:
        stage = self._stage
        self._out.step("On a cluster of one leaf group, two replicas stop all training")
        spec = rail_optimised(groups=1, nodes_per_group=32, rails=8, groups_per_spine=1)
        self._out.say("This is a second cluster, of 32 nodes under the same 8 leaves.")
        stage.cable("compute", spec, list(build_graph("compute", spec).attachments))
        stage.run_operator("compute")
        self._plane.client.create(_CHAT.manifest())
        stage.running(_CHAT)
        for gang in _GANGS:
            self._plane.client.create(gang.manifest())
        for gang in _GANGS:
            stage.wait_for_reason(gang)
        stage.get("trainingjobs")
        warning = stage.wait(
            lambda: stage.condition("Fabric", "compute", "IsolationAffordable", "False"),
            "the Fabric's warning",
        )
        self._out.say(f"The Fabric's status warns: {warning['message']}")

    def _share_by_rails(self) -> None:
        stage = self._stage
        self._out.step("Give inference one rail, and both share the group")
        told = json.loads(stage.leafwise("explain", _GANGS[0].name, "-o", "json"))
        (advice,) = (each for each in told["advice"] if each["change"] == "PartitionByRail")
        self._out.say(f"`leafwise explain {_GANGS[0].name}` offers this: {advice['text']}")
        first, *rest = command_lines(advice["command"], "     ")
        self._out.command(first.strip(), rest)
        stage.shell(advice["command"])
        workers = [stage.running(gang) for gang in _GANGS]
        self._out.command("leafwise map")
        self._out.show(["", *stage.leafwise("map").splitlines(), ""], indent="")
        isolated = stage.wait(
            lambda: stage.condition(_GANGS[0].kind, _GANGS[0].name, "Isolated", "True"), "isolation"
        )
        self._out.say(
            f"{_GANGS[0].name} is Isolated {isolated['reason']}. Each container has its own {_VARIABLE}:"
        )
        for job, pods in ((_CHAT, stage.running(_CHAT)), (_GANGS[0], workers[0])):
            self._out.show([f"{job.name:<7} {_as_the_container_sees(pods[0], _VARIABLE)}"])


def _as_the_container_sees(pod: Json, variable: str) -> str:
    """Follows the variable to its annotation, as a real kubelet does when it starts the container."""
    (entry,) = (each for each in pod["spec"]["containers"][0]["env"] if each["name"] == variable)
    return str(pod["metadata"]["annotations"][entry["valueFrom"]["fieldRef"]["fieldPath"].split("'")[1]])
