"""The real API server calls the operator over TLS, with the chart's certificate and configuration."""

import json
import subprocess

import yaml

from leafwise.sandbox.operator_process import LEAFWISE
from tests.integrations.builders import (
    GATE,
    deployment,
    event,
    job,
    pod,
    stamped_classes,
    template,
    told,
    uids,
)
from tests.support.jobs import (
    condition,
    groups_of,
    inference_job,
    live_pods,
    nodes_of,
    policy,
    running,
    training_job,
    wire,
)
from tests.support.paths import CHART, ROOT

KUEUE = {"name": "kueue.x-k8s.io/admission"}
CLAIMED = {"leafwise.dev/training-job": "train"}


def template_gates(cluster, kind):
    return [each["spec"]["template"]["spec"].get("schedulingGates") for each in cluster.list(kind)]


def test_the_webhook_with_the_operator_up_and_down(cluster, stopped_operator, release):
    wire(cluster, 3, 1)
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    assert [release.gates(stated) for stated in ("latency", "auto", "misspelt")] == [[GATE]] * 3
    assert release.gates("bulk", schedulingGates=[KUEUE]) == [KUEUE, GATE]
    assert release.gates("bulk", schedulingGates=[GATE]) == [GATE]
    assert release.gates("bulk", nodeName="a1") == []
    assert release.gates("bulk", labels=CLAIMED) == [GATE]

    notebooks = cluster.new_namespace()
    warned = cluster.plane.run("kubectl", "label", "namespace", notebooks, "leafwise.dev/default-class=light")
    assert "ignored unless it is latency, bulk or auto" in warned.stderr
    assert release.gates(None, notebooks) == []
    cluster.kubectl("label", "namespace", notebooks, "leafwise.dev/default-class=auto", "--overwrite")
    cluster.wait_for(lambda: release.gates(None, notebooks) == [GATE])
    assert release.gates(None, notebooks, gpus=0) == release.gates(None) == []
    made = deployment("notebook", 2, template("notebook", None, 1))
    cluster.create(made | {"metadata": {"name": "notebook", "namespace": notebooks}})

    def placed_notebooks():
        pods = live_pods(cluster, "notebook", notebooks)
        return [each["status"]["phase"] for each in pods] == ["Running"] * 2 and pods

    placed = cluster.wait_for(placed_notebooks)
    assert (stamped_classes(placed), len(set(nodes_of(placed)))) == ({"Light"}, 1)
    cluster.delete("Deployment", "notebook", namespace=notebooks)
    cluster.wait_for(lambda: not cluster.list("Pod", namespace=notebooks))

    example = ROOT / "examples" / "one-label.yaml"
    cluster.kubectl("apply", "-f", example)
    assert stamped_classes(running(cluster, "summarise", 2)) == {"Latency"}
    assert stamped_classes(running(cluster, "finetune", 2)) == {"Bulk"}
    cluster.kubectl("delete", "-f", example)
    cluster.wait_for(lambda: not cluster.list("Pod"))

    cluster.create(training_job("train", 2))
    assert groups_of(running(cluster, "train", 2)) == {"a": 2}
    cluster.create(inference_job("chat", 1))
    replicas = running(cluster, "chat", 1)
    assert groups_of(replicas) == {"b": 1}
    assert (template_gates(cluster, "Job"), template_gates(cluster, "Deployment")) == ([[GATE]], [None])

    secret = release.secret()
    release.upgrade("--set=logFormat=json")
    assert release.secret() == secret
    assert release.gates("bulk") == [GATE]

    stopped_operator.kill()
    assert release.gates("bulk") is release.gates("auto") is None
    assert release.gates("bulk", labels=CLAIMED) is None
    assert release.gates("bulk", labels=CLAIMED, schedulingGates=[GATE]) == [GATE]
    assert release.gates(None, notebooks) == []
    assert release.gates(None) == release.gates("bulk", "kube-system") == []
    assert release.gates("bulk", release.namespace) == []
    cluster.delete("Pod", replicas[0]["metadata"]["name"])
    assert uids(running(cluster, "chat", 1)) != uids(replicas)
    cluster.create(
        pod(
            "stray",
            template(
                "stray", "latency", 1, schedulingGates=[], nodeSelector={"leafwise.dev/leaf": "leaf-a0"}
            ),
        )
    )
    running(cluster, "stray", 1)

    stopped_operator.start(*release.flags)
    shared = cluster.wait_for(lambda: condition(cluster.get("Pod", "stray"), "leafwise.dev/Isolated"))
    assert (shared["status"], shared["reason"]) == ("False", "LeafShared")
    assert f"TrainingJob {cluster.namespace}/train" in event(cluster, "stray", "LeafShared")


def test_cert_manager_can_issue_the_certificate(control_plane):
    """cert-manager does not run here, so this checks that the names agree."""
    text = control_plane.run(
        "helm", "template", "x", CHART, "-n", "ns", "--set=webhook.certManager=true"
    ).stdout
    made = {each["kind"]: each for each in yaml.safe_load_all(text) if each}
    certificate, configuration = made["Certificate"], made["MutatingWebhookConfiguration"]
    source = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    assert source == f"ns/{certificate['metadata']['name']}"
    assert certificate["spec"]["issuerRef"]["name"] == made["Issuer"]["metadata"]["name"]
    for target in (each["clientConfig"] for each in configuration["webhooks"]):
        assert "caBundle" not in target
        assert certificate["spec"]["dnsNames"] == [f"{target['service']['name']}.ns.svc"]
    volumes = made["Deployment"]["spec"]["template"]["spec"]["volumes"]
    assert {"name": "webhook", "secret": {"secretName": certificate["spec"]["secretName"]}} in volumes
    assert "Secret" not in made


def way_out(cluster, *flags):
    command = [*LEAFWISE, "release", "--all", *flags]
    done = subprocess.run(
        command, env=cluster.plane.environment(), capture_output=True, text=True, check=True
    )
    return done.stdout


def test_after_the_way_out_and_an_uninstall_everything_runs_on(cluster, stopped_operator, release):
    wire(cluster, 2, 2, 2)
    cluster.create(policy(latency={"maxLeafGroups": 1}))
    stopped_operator.start()  # Serving no webhook, it writes the gate into the templates that it generates.
    cluster.create(training_job("train", 2))
    cluster.create(inference_job("chat", 2))
    cluster.create(deployment("vllm", 1))
    counts = {"train": 2, "chat": 2, "vllm": 1}
    before = {app: uids(running(cluster, app, count)) for app, count in counts.items()}
    cluster.create(job("waiting", 3))
    waiting = told(cluster, "waiting", "IsolationConflict")
    stopped_operator.kill()
    cluster.create(training_job("late", 2))
    cluster.create(training_job("begun", 2))  # Its Job can make no pod for now.
    begun = job("begun-1", 2, template("begun", serviceAccountName="missing"))
    cluster.create(
        begun | {"metadata": {"name": "begun-1", "labels": {"leafwise.dev/training-job": "begun"}}}
    )
    for name, marks in {"taken-back": {"placed.leafwise.dev/suspended": "true"}, "paused": {}}.items():
        suspended = job(name, 1, template(name, None, 0), suspend=True)
        cluster.create(suspended | {"metadata": {"name": name, "annotations": marks}})
    cluster.create(pod("queued", template("queued", gpus=0, schedulingGates=[KUEUE, GATE])))
    made = deployment("made", 0)  # By some other operator, which would not be listed in its place.
    owner = {"apiVersion": "example.com/v1", "kind": "Model", "name": "m", "uid": "1", "controller": True}
    cluster.create(made | {"metadata": {"name": "made", "ownerReferences": [owner]}})

    assert f"Pod {cluster.namespace}/queued released (dry run)" in way_out(cluster, "--dry-run")
    assert cluster.get("Pod", "queued")["spec"]["schedulingGates"] == [KUEUE, GATE]
    outcome = json.loads(way_out(cluster, "-o", "json").replace(f"{cluster.namespace}/", ""))
    assert outcome["stillGated"] == ["Deployment made", "Deployment vllm", "Job waiting"]
    assert outcome["neverStart"] == ["TrainingJob late"]
    assert outcome["stillStarting"] == ["TrainingJob begun"]
    assert outcome["resumed"] == ["Job taken-back"]
    assert sorted(name.split()[0] for name in outcome["detached"]) == ["Deployment", "Job", "Service"]
    assert cluster.get("Pod", "queued")["spec"]["schedulingGates"] == [KUEUE]
    assert cluster.get("Job", "paused")["spec"]["suspend"]

    release.uninstall()
    # This is what deleting the CRDs does. In the foreground, it is over once the objects have gone.
    cluster.kubectl("delete", "trainingjobs,inferencejobs,placements", "--all", "--cascade=foreground")
    assert uids(running(cluster, "waiting", 3)) == uids(waiting)
    assert {app: uids(live_pods(cluster, app)) for app in counts} == before
    cluster.kubectl("scale", "deployment/chat", "--replicas=3")
    cluster.wait_for(lambda: len(live_pods(cluster, "chat")) == 3)
    assert not any(each["spec"].get("schedulingGates") for each in live_pods(cluster, "chat"))
    assert before["chat"] < uids(live_pods(cluster, "chat"))
    assert len(cluster.list("ReplicaSet", labels="app=chat")) == 1
