"""The operator's own memory, start-up time and idle work on a full cluster."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.cluster import usage
from benchmarks.cluster.bench import PATIENCE_SECONDS, Bench, gang, template
from benchmarks.devices import devices_of
from leafwise.sandbox import Json, wait_for
from tests.devices import builders as dra

_IDLE_SECONDS = 30
_WAITS = ": InsufficientCapacity: "


def footprint(bench: Bench, *, devices: bool = False) -> str:
    """Six pods on each node take most of its GPUs, so that every job waits.

    With `devices`, each node also publishes 8 GPUs and 8 NICs through DRA, and pods and jobs claim those.
    """
    spec = template("filler", 1)["spec"] | (dra.claiming("one") if devices else {})
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{node}-{n}"},
            "spec": spec | {"nodeName": node},
        }
        for node in bench.nodes
        for n in range(6)
    ]
    bench.plane.kubelet.stop()
    bench.stop()
    jobs = [gang(f"waits-{n}", "waits", 2 + n % 63, plain=False) for n in range(len(bench.nodes) // 5)]
    if devices:
        templates = {"one": [dra.ask(dra.GPU)], "all": [dra.ask(dra.GPU, 8), dra.ask(dra.NIC, 8)]}
        bench.create([*dra.device_classes(), *(dra.claim_template(k, *v) for k, v in templates.items())])
        bench.create([each for node in bench.nodes for each in devices_of(node)])
        for job in jobs:
            job["spec"]["template"]["spec"] |= dra.claiming("all")
    bench.create(pods)
    if devices:
        _allocate_claims(bench, len(pods))
    bench.create(jobs)
    with bench.installed() as flags:
        usage.wait_until_quiet(bench.pids)
        return f"{len(pods)} pods, {len(jobs)} waiting jobs: {_start_and_idle(bench, flags, len(jobs))}"


def _allocate_claims(bench: Bench, count: int) -> None:
    """As kube-scheduler would have, for pods that named their node and so did not pass it."""

    def allocate(claim: Json) -> None:
        pod = claim["metadata"]["ownerReferences"][0]
        node, _, index = pod["name"].rpartition("-")
        result = {"request": "r0", "driver": dra.GPU, "pool": node, "device": f"gpu-{index}"}
        on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        claim["status"] = {
            "allocation": {
                "devices": {"results": [result]},
                "nodeSelector": {"nodeSelectorTerms": [on_node]},
            },
            "reservedFor": [{"resource": "pods", "name": pod["name"], "uid": pod["uid"]}],
        }
        path = bench.client.path("ResourceClaim", claim["metadata"]["name"], "default")
        bench.client.request("PUT", f"{path}/status", claim)

    usage.wait_until_quiet(bench.pids)
    claims = bench.client.list("ResourceClaim")
    assert len(claims) == count
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(allocate, claims))


def _start_and_idle(bench: Bench, flags: list[str], jobs: int) -> str:
    operator = bench.operator
    started, told = time.monotonic(), operator.log().count(_WAITS)
    operator.start(*flags, wait=False)
    seconds = []
    for count in (1, jobs):
        wait_for(lambda count=count: operator.log().count(_WAITS) >= told + count, timeout=PATIENCE_SECONDS)
        seconds.append(time.monotonic() - started)
    usage.wait_until_quiet(bench.pids)

    used, written = usage.cpu_seconds(operator.pid), usage.writes(bench.client)
    time.sleep(_IDLE_SECONDS)
    busy = (usage.cpu_seconds(operator.pid) - used) / _IDLE_SECONDS
    idle_writes = (usage.writes(bench.client) - written).total()
    peak = usage.peak_megabytes(operator.pid)
    operator.kill()
    return (
        f"first reason after {seconds[0]:.1f} s, all after "
        f"{seconds[1]:.1f} s; peak {peak:.0f} MB; idle at {busy:.1%} of a core with {idle_writes} writes"
    )
