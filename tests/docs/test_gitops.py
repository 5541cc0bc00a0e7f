"""The health checks that the page on Argo CD and Flux prints, evaluated on the operator's real statuses."""

import re

import yaml
from cel_expr_python import cel
from lupa.lua51 import LuaRuntime

from leafwise.api.crds import all_crds
from tests.support.jobs import custom, edit, inference_job, policy, running, training_job, wire
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "gitops.md").read_text()
_, ARGO_CD, _, FLUX = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
IN_FLUX = {"Healthy": "current", "Suspended": "current", "Degraded": "failed", "Progressing": None}


def argo_cd(obj):
    """Argo CD runs Lua 5.1, and gives a script no string library."""
    lua = LuaRuntime()
    lua.globals().obj, lua.globals().string = lua.table_from(obj, recursive=True), None
    return lua.execute(ARGO_CD["data"][f"resource.customizations.health.leafwise.dev_{obj['kind']}"]).status


def holds(result):
    assert isinstance(result, bool), result
    return result


def flux(obj):
    """The first expression that holds. Flux keeps waiting while there is no status."""
    (check,) = (each for each in FLUX["spec"]["healthCheckExprs"] if each["kind"] == obj["kind"])
    environment = cel.NewEnv(variables=dict.fromkeys(obj, cel.Type.DYN))
    for name in ("failed", "current") if "status" in obj else ():
        if name in check and holds(environment.compile(check[name]).eval(data=obj).value()):
            return name
    return None


def test_the_health_checks(cluster, operator):
    def becomes(kind, name, health):
        def check():
            obj = cluster.get(kind, name)
            assert "status" in obj and (argo_cd(obj), flux(obj)) == (health, IN_FLUX[health])
            return obj

        return cluster.wait_for(check, f"{name} to be {health}")

    def is_unseen(obj):
        return (argo_cd(obj), flux(obj)) == ("Progressing", None)

    wire(cluster, 2, 1)
    elsewhere = {"role": "Storage", "wiring": [{"nodes": "absent", "leaves": ["leaf"]}]}
    for manifest in [
        custom("Fabric", "storage", elsewhere),
        policy(closedLeaves=["misspelt"]),
        inference_job("chat", 1),
        training_job("train", 1, maxRestarts=0),
        training_job("paused", 1, suspend=True),
        training_job("large", 9),
    ]:
        assert is_unseen(cluster.create(manifest))
    becomes("Fabric", "compute", "Healthy")
    becomes("Fabric", "storage", "Degraded")
    becomes("PlacementPolicy", "default", "Degraded")
    assert is_unseen(edit(cluster, "PlacementPolicy", "default", closedLeaves=[]))
    becomes("PlacementPolicy", "default", "Healthy")

    becomes("TrainingJob", "paused", "Suspended")
    becomes("TrainingJob", "large", "Progressing")
    becomes("TrainingJob", "train", "Healthy")
    cluster.kubelet.fail(*running(cluster, "train", 1))
    becomes("TrainingJob", "train", "Degraded")

    becomes("InferenceJob", "chat", "Healthy")
    assert is_unseen(edit(cluster, "InferenceJob", "chat", replicas=0))
    becomes("InferenceJob", "chat", "Healthy")
    cluster.create(inference_job("wide", 1, gpus=9))
    cluster.wait_for(lambda: cluster.get("InferenceJob", "wide")["status"]["waitingReplicas"])
    becomes("InferenceJob", "wide", "Progressing")


def test_every_crd_has_the_annotations_that_the_page_promises():
    promised = dict(re.findall(r"^\| (?:Argo CD|Flux) \| `(\S+): (\S+)` \|", PAGE, re.MULTILINE))
    assert len(promised) == 2
    assert all(crd["metadata"]["annotations"] == promised for crd in all_crds())
