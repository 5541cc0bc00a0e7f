"""Every page's commands and manifests are run, in order, on a real control plane."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from leafwise.api.crds import all_crds
from leafwise.api.fabric import FabricSpec
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.graph import build_graph
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox import ControlPlane, add_nodes, wait_for
from leafwise.sandbox.operator_process import LEAFWISE, OperatorProcess
from tests.docs.manual import PAGES, Step, steps
from tests.docs.not_run import NOT_RUN
from tests.docs.reader import Reader
from tests.integrations.builders import by_name, stamped_classes
from tests.integrations.kueue import workload_of
from tests.support.chart import NAMESPACE, RELEASE, install_chart
from tests.support.jobs import custom, groups_of, running, says, wire
from tests.support.paths import ROOT, SELENE
from tests.traffic.test_calibrate import log as nccl_log

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

README, TUTORIAL, SEEING = (ROOT / name for name in ("README.md", "docs/tutorial.md", "docs/seeing.md"))
VLLM, KUEUE = ROOT / "docs/vllm.md", ROOT / "docs/kueue.md"
INSTALL, THREE_TEAMS, ON_SELENE = "Install", "Share 64 nodes between three teams", "Try it on a real fabric"


def test_the_tutorial_on_nodes_like_kinds(cluster, operator, tmp_path):
    cluster.add_nodes(["leafwise-worker", "leafwise-worker2", "leafwise-worker3", "leafwise-worker4"])
    taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    cluster.add_nodes(["leafwise-control-plane"], gpus=0, taints=[taint])
    Reader(tmp_path, cluster.plane.environment()).follow(TUTORIAL)


def test_the_guide_to_vllm(cluster, stopped_operator, release, simulated, tmp_path):
    wire(cluster, 4, 4, 4, 4)
    stopped_operator.start(*release.flags)
    release.wait_until_called()
    plane = cluster.plane
    kubeconfig = plane.write_kubeconfig("reader", plane.connection()[2], cluster.namespace)
    Reader(tmp_path, plane.environment(kubeconfig)).follow(VLLM)

    running(cluster, "small", 6)
    large = by_name(running(cluster, "large", 4))
    assert stamped_classes(large) == {"Latency"}
    assert len(groups_of(large[:2])) == len(groups_of(large[2:])) == 1
    assert len(groups_of(running(cluster, "prefill", 1) + running(cluster, "decode", 2))) == 1
    for name in ("small", "prefill", "decode"):
        says(cluster, "InferenceJob", name, "Reserved", "RoomKept")
    assert not cluster.list("Event", fields="reason=UnknownKey")


def test_the_guide_to_kueue(cluster, controllers, operator, tmp_path):
    controllers("Workload")
    wire(cluster, 2)
    plane = cluster.plane
    kubeconfig = plane.write_kubeconfig("reader", plane.connection()[2], cluster.namespace)
    try:
        Reader(tmp_path, plane.environment(kubeconfig)).follow(KUEUE)
        running_under = workload_of(cluster, "queued-1")["status"]["admissionChecks"]
        assert [(each["name"], each["state"]) for each in running_under] == [("leafwise", "Ready")]
    finally:
        for kind in ("ClusterQueue", "ResourceFlavor", "AdmissionCheck"):
            cluster.delete_all(kind)


@contextmanager
def demo_on(dump, home):
    """Yields the environment of a shell into which the demo's `export` lines were pasted."""
    with subprocess.Popen([*LEAFWISE, "demo", "--fabric", dump], stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output and (line := demo.stdout.readline()):
                output += line
            assert "Ctrl-C" in output, output
            script = "\n".join([*re.findall(r"export .*", output), "command -v leafwise >&2 && env -0"])
            fresh = {"PATH": os.defpath, "HOME": str(home)}
            variables = subprocess.check_output(["sh", "-c", script], env=fresh, text=True)
            yield dict(each.split("=", 1) for each in variables.split("\0") if each)
        finally:
            demo.terminate()


def stand_in_for_selene():
    """The dump of a made-up fabric on which the README's job starts with 70 workers, and not with 150.

    Selene's size is not enough for that, since the service closes two whole leaf groups to training. They
    have 34 nodes on Selene, and so they do here. With 354 nodes training, 71 of these 459 are left.
    """
    return write_dump(rail_optimised(groups=27, nodes_per_group=17, rails=8, groups_per_spine=7))


def test_the_readme_and_the_views_in_the_demo_on_selene(tmp_path):
    """Without the public dump they still run, on a stand-in, but print other names and figures."""
    dump = tmp_path / "selene.compute.txt"
    dump.write_text(SELENE.read_text() if SELENE.exists() else stand_in_for_selene())
    with demo_on(dump, tmp_path) as environment:
        reader = Reader(tmp_path, environment, compares=SELENE.exists())
        # Jobs that arrive together can be seen in any order, and the pages show the file's.
        for job in yaml.safe_load((ROOT / "examples/selene/busy.yaml").read_text())["items"]:
            state = (
                "condition=Available" if job["kind"] == "InferenceJob" else "jsonpath={.status.phase}=Running"
            )
            for command in ("kubectl apply -f -", f"kubectl wait -f - --timeout=2m --for={state}"):
                reader.take(Step("busy.yaml", command, stdin=json.dumps(job)))
        reader.follow(SEEING)
        reader.take(Step("between the pages", "kubectl delete trainingjob finetune"))
        reader.follow(README, section=ON_SELENE)
        reader.follow(README, section=INSTALL)


def test_the_readme_on_64_nodes_with_three_teams(cluster, operator, tmp_path):
    walked = {step for section in (INSTALL, THREE_TEAMS, ON_SELENE) for step in steps(README, section)}
    assert all(step in walked or step.command.startswith(tuple(NOT_RUN)) for step in steps(README))

    wiring = [{"nodes": f"{each}[01-32]", "leaves": [f"leaf-{each}{n}" for n in range(8)]} for each in "ab"]
    spec = FabricSpec.model_validate({"rails": [f"mlx5_{n}" for n in range(8)], "wiring": wiring})
    cluster.add_nodes(list(build_graph("compute", spec).attachments))
    cluster.create(custom("Fabric", "compute", spec.to_json()))
    cluster.namespaces += ["vision", "speech", "chat"]  # So that they are deleted afterwards.
    Reader(tmp_path, cluster.plane.environment()).follow(README, section=THREE_TEAMS)


def write_what_the_reader_brings(folder, spec):
    job_log = [f"{n}|2026-01-01T0{n}:00:00|02:00:00|gres/gpu=16,node=2" for n in range(1, 9)]
    files = {
        **dict.fromkeys(("dump.txt", "compute.txt", "storage.txt"), write_dump(spec)),
        "fabric.yaml": yaml.safe_dump(custom("Fabric", "compute", spec.to_json())),
        "jobs.txt": "\n".join(["JobID|Submit|Elapsed|AllocTRES", *job_log]),
        "all_reduce.log": nccl_log(nodes=4),
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def test_all_other_pages(tmp_path):
    """On a control plane of their own, as they install, upgrade and remove the chart."""
    wiring = [{"nodes": f"{each}[1-4]", "leaves": [f"leaf-{each}0", f"leaf-{each}1"]} for each in "abcd"]
    spec = FabricSpec.model_validate({"linkGbps": 400, "rails": ["mlx5_0", "mlx5_1"], "wiring": wiring})
    write_what_the_reader_brings(tmp_path, spec)
    pages = [
        page for page in PAGES if page not in (README, TUTORIAL, SEEING, VLLM, KUEUE) and any(steps(page))
    ]
    installing = [page for page in pages if any("helm install" in step.command for step in steps(page))]
    with ControlPlane(crds=all_crds()) as plane:
        api, operator = plane.client, OperatorProcess(plane, install_chart(plane))
        add_nodes(api, build_graph("compute", spec).attachments)
        operator.start()

        def finish_pretrain():
            wait_for(lambda: api.get("TrainingJob", "pretrain").get("status", {}).get("phase") == "Running")
            plane.kubelet.succeed(*api.list("Pod", labels="leafwise.dev/training-job=pretrain"))

        meanwhile = {
            "kubectl wait trainingjob/pretrain": finish_pretrain,
            # The chart's own pods may be on the leaf that is to be drained.
            "kubectl wait placementpolicy": lambda: api.delete_all("Deployment", namespace=NAMESPACE),
        }
        reader = Reader(tmp_path, plane.environment())
        for page in (page for page in pages if page not in installing):
            reader.take(Step(page.name, "kubectl apply -f fabric.yaml"))
            reader.follow(page, meanwhile)
            for kind in ("TrainingJob", "InferenceJob", "PlacementPolicy", "Fabric"):
                api.delete_all(kind)
        operator.check_running()
        operator.stop()

        # The chart's pods run nothing here, so a local process stands in for them.
        replica = OperatorProcess(plane)
        lease = f"--lease={NAMESPACE}/{RELEASE}"
        for page in installing:
            plane.run("helm", "uninstall", RELEASE, "--namespace", NAMESPACE, "--ignore-not-found")
            reader.follow(page, {"kubectl get lease": lambda: replica.start(lease), "helm un": replica.kill})
