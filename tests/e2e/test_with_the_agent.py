"""The agent's real container, which hears a switch that a pod plays on the far end of its veth pair."""

import json
from contextlib import suppress

import pytest

from leafwise.sandbox import Json, WaitTimeout, wait_for
from tests.e2e.kind import NAMESPACE, Kind

pytestmark = pytest.mark.timeout(1500)  # Run alone, it also builds the image and the cluster.

NODE = "leafwise-worker"
FOLDER = "/run/host-lldpd"
SOCKET = f"{FOLDER}/lldpd.socket"
SWITCH = """
printf 'configure system hostname %s\\nconfigure lldp tx-interval 1\\n' "$0" >/tmp/lldpd.conf
exec lldpd -d -O /tmp/lldpd.conf
"""
# A host's lldpd has another user than the image's, and only that user and its group may open its socket.
HOST_LLDPD = f"""
lldpd -d -r -u {SOCKET} &
until lldpcli -u {SOCKET} show chassis; do sleep 1; done
chown 4242:4242 {SOCKET} && chmod 770 {SOCKET} && echo handed over
wait
"""


def start(kind: Kind, name: str, script: str, **spec: object) -> None:
    operator = kind.get("deployment/leafwise", "-n", NAMESPACE)["spec"]["template"]["spec"]["containers"][0]
    container = {
        "name": "lldpd",
        "image": operator["image"],
        "command": ["sh", "-c", f"PATH=$PATH:/usr/sbin{script}", name],
        "securityContext": {"runAsUser": 0, "capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "volumeMounts": [{"name": "run", "mountPath": FOLDER}],
    }
    volumes = [{"name": "run", "hostPath": {"path": FOLDER, "type": "DirectoryOrCreate"}}]
    spec |= {"nodeName": NODE, "containers": [container], "volumes": volumes}
    spec |= {"terminationGracePeriodSeconds": 1}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"plays": "lldp"}}}
    kind.kubectl("apply", "--filename=-", stdin=json.dumps(pod | {"spec": spec}))


def run_agent(kind: Kind, socket: str) -> None:
    values = {"enabled": True, "intervalSeconds": 10, "lldpdSocket": socket}
    values["nodeSelector"] = {"kubernetes.io/hostname": NODE}
    options = ("--install", "--reset-then-reuse-values", "--wait", f"--set-json=agent={json.dumps(values)}")
    kind.helm("upgrade", "leafwise", "charts/leafwise", *options)
    kind.kubectl("rollout", "status", "daemonset/leafwise-agent", "-n", NAMESPACE, "--timeout=120s")


def hears(kind: Kind, switch: str) -> None:
    def report() -> Json:
        return kind.get("linkreports")["items"][0]["spec"]

    def is_heard() -> bool:
        return switch in {port["leaf"] for port in report()["ports"]}

    with suppress(WaitTimeout):
        wait_for(is_heard, timeout=120)
    assert is_heard() and "problem" not in report(), report()


def test_the_agent_reads_its_own_lldpd_and_then_the_hosts(kind: Kind) -> None:
    try:
        run_agent(kind, "")
        start(kind, "leaf-1", SWITCH)
        hears(kind, "leaf-1")

        start(kind, "host-lldpd", HOST_LLDPD, hostNetwork=True)
        kind.kubectl("wait", "pod/host-lldpd", "--for=condition=Ready", "--timeout=120s")
        wait_for(lambda: "handed over" in kind.kubectl("logs", "host-lldpd"))
        run_agent(kind, SOCKET)
        start(kind, "leaf-2", SWITCH)
        hears(kind, "leaf-2")
    finally:
        kind.kubectl("delete", "pods", "--selector=plays=lldp")
