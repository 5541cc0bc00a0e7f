"""The recipes of docs/kinds.md work as they are printed."""

import json
import re
import subprocess
from contextlib import suppress

import pytest
import yaml

from leafwise.sandbox import ApiError
from leafwise.sandbox.programs import install
from tests.integrations.builders import (
    CLASS,
    GATE,
    deployment,
    event,
    leader_worker_set,
    template,
    workload,
)
from tests.support.jobs import groups_of, running, wire
from tests.support.paths import ROOT


def recipe(heading):
    section = (ROOT / "docs/kinds.md").read_text().partition(f"\n## {heading}\n")[2]
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])


def test_llm_ds_labels_every_model_server_and_no_selector(tmp_path):
    pods = template("decode", None)
    group = leader_worker_set("wide", 2, pods, leader=pods)
    roles = [
        {"name": "prefill", "spec": leader_worker_set("", 1, pods)["spec"]},
        {"name": "decode", "spec": group["spec"]},
    ]
    both = {
        "apiVersion": "disaggregatedset.x-k8s.io/v1",
        "kind": "DisaggregatedSet",
        "metadata": {"name": "pd"},
    }
    objects = [
        deployment("decode", 1, pods),
        group,
        leader_worker_set("plain", 2, pods),
        both | {"spec": {"roles": roles}},
    ]
    (tmp_path / "servers.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": ["servers.yaml"]} | recipe("llm-d"))
    )
    built = subprocess.check_output([install() / "kubectl", "kustomize", tmp_path], text=True)

    def under(value, *keys):
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        )
        for key, each in items:
            yield from [each] if key in keys else under(each, *keys)

    objects = list(yaml.safe_load_all(built))
    assert [
        each["metadata"]["labels"][CLASS]
        for each in under(objects, "template", "leaderTemplate", "workerTemplate")
    ] == ["latency"] * 7
    assert list(under(objects, "selector")) == [{"matchLabels": {"app": "decode"}}]


@pytest.mark.parametrize("controllers", ["real"], indirect=True)
def test_a_train_jobs_launcher_with_gpus_is_in_the_gang_or_is_warned_of(cluster, controllers, operator):
    controllers("TrainJob")
    wire(cluster, 2, 3, 2)

    def part(name, gates, **metadata):
        spec = {"containers": [{"name": "node", "image": "mpi"}], "schedulingGates": gates}
        pods = {"metadata": {"labels": {"app": "train"}}, "spec": spec}
        return {"name": name, "template": {"metadata": metadata, "spec": {"template": pods}}}

    def submit(name, spec, launcher_gates):
        """The gates stand for the webhook, which adds one to each labelled pod."""
        step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
        jobs = [part("launcher", launcher_gates, labels=step), part("node", [GATE])]
        policy = {"mpi": {"runLauncherAsNode": True}}
        cluster.create(
            workload("TrainingRuntime", name, mlPolicy=policy, template={"spec": {"replicatedJobs": jobs}})
        )
        job = workload("TrainJob", name, **spec | {"runtimeRef": {"name": name, "kind": "TrainingRuntime"}})

        def is_created():
            with suppress(ApiError):  # Its webhook looks for the runtime in a cache.
                return cluster.create(job)

        cluster.wait_for(is_created)

    spec = recipe("TrainJob")["spec"]
    submit("whole", spec, [GATE])
    pods = running(cluster, "train", 3)
    assert groups_of(pods) == {"b": 3} and all(each["metadata"]["labels"][CLASS] == "auto" for each in pods)
    assert not cluster.list("Event", fields="reason=UnlabelledPods")

    del spec["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][0]
    submit("part", spec, [])
    assert event(cluster, "part", "UnlabelledPods").startswith("Its pod template launcher has accelerators")
