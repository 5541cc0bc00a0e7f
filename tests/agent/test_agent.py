"""From the real tools to node labels, with the chart's rights and a token that is bound to each node."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from leafwise.agent.infiniband import InfiniBandProbe
from leafwise.agent.reporter import with_lost_ports
from leafwise.api.link_report import Port
from leafwise.discovery.ibnetdiscover_writer import write_dump
from leafwise.fabric.synthetic import rail_optimised
from leafwise.sandbox import ApiError, Json
from leafwise.sandbox.operator_process import LEAFWISE, OperatorProcess
from tests.agent.rigs import infiniband_host, lan
from tests.discovery.ibsim import TOOLS, needs_ibsim, simulated
from tests.discovery.running import discover, leaves_from
from tests.fabric.watching import labelled
from tests.support.cluster import Cluster
from tests.support.jobs import custom, edit, says
from tests.support.paths import CHART

ACCOUNT = "second-leafwise-agent"


def dump(groups: int) -> str:
    return write_dump(rail_optimised(groups, 1, 2, 1).model_copy(update={"link_gbps": 200}))


class Agents:
    """The chart's DaemonSet. Its pods are simulated, so each agent runs here, with its pod's token."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def token(self, node: str | None) -> str:
        cluster, spec = self._cluster, {}
        if node:
            (pod,) = cluster.wait_for(
                lambda: cluster.list(
                    "Pod", labels="app.kubernetes.io/component=agent", fields=f"spec.nodeName={node}"
                )
            )
            spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}}
        path = cluster.path("ServiceAccount", ACCOUNT) + "/token"
        return cluster.request("POST", path, {"spec": spec})["status"]["token"]

    def start(self, node: str, host: Path, *flags: str, lldpd: Path | None = None) -> subprocess.Popen[str]:
        plane = self._cluster.plane
        (host / "sys").mkdir(parents=True, exist_ok=True)
        environment = plane.environment(plane.write_kubeconfig(f"agent-{node}", self.token(node)))
        environment |= {"NODE_NAME": node, "PATH": f"{host / 'bin'}:{TOOLS}"}
        command = [*LEAFWISE, "agent", f"--sysfs={host / 'sys'}", f"--lldpd-socket={lldpd or host / 'none'}"]
        return subprocess.Popen([*command, *flags], env=environment, stderr=subprocess.PIPE, text=True)

    def once(self, node: str, host: Path, lldpd: Path | None = None) -> None:
        process = self.start(node, host, "--once", lldpd=lldpd)
        _, log = process.communicate(timeout=120)
        assert process.returncode == 0, log


@pytest.fixture
def agents(cluster: Cluster) -> Iterator[Agents]:
    cluster.helm("install", "second", CHART, "--set", "agent.enabled=true")
    yield Agents(cluster)
    cluster.helm("uninstall", "second")


def test_an_agent_speaks_only_for_its_own_node(cluster: Cluster, agents: Agents) -> None:
    def report(node: str) -> Json:
        return custom("LinkReport", node, {"staleAt": "2030-01-01T00:00:00Z"})

    def is_refused() -> bool:
        try:
            first.request("POST", cluster.path("LinkReport"), report("n2"), query={"dryRun": "All"})
        except ApiError as error:
            return "only the LinkReport of the node that its pod runs on" in error.message
        return False

    cluster.add_nodes(["n1", "n2"])
    first, second, unbound = (cluster.with_token(agents.token(node)) for node in ("n1", "n2", None))
    cluster.wait_for(is_refused, "the API server to load the policy")
    with pytest.raises(ApiError, match="only the LinkReport"):
        unbound.create(report("n1"))
    first.create(report("n1"))
    second.create(report("n2"))
    change = {"spec": {"problem": "none"}}
    assert first.patch("LinkReport", "n1", change)["spec"]["problem"] == "none"
    with pytest.raises(ApiError, match="only the LinkReport"):
        first.patch("LinkReport", "n2", change)
    with pytest.raises(ApiError, match="cannot delete"):
        first.delete("LinkReport", "n2")
    with pytest.raises(ApiError, match="cannot patch"):
        first.patch("Node", "n1", {"metadata": {"labels": {"leafwise.dev/leaf": "x"}}})


def test_the_hosts_lldpd_replaces_the_pods_own(cluster: Cluster) -> None:
    values = "agent.enabled=true,agent.lldpdSocket=/run/lldpd.socket"
    manifest = cluster.helm(
        "template", "second", CHART, "--set", values, "-s", "templates/agent-daemonset.yaml"
    )
    pod = cluster.create(yaml.safe_load(manifest))["spec"]["template"]["spec"]
    ((agent,), (volume,)) = pod["containers"], pod["volumes"]
    assert volume["hostPath"]["path"] == "/run"
    assert f"--lldpd-socket={agent['volumeMounts'][0]['mountPath']}/lldpd.socket" in agent["args"]


@needs_ibsim
def test_infiniband(cluster: Cluster, operator: OperatorProcess, agents: Agents, tmp_path: Path) -> None:
    nodes = cluster.add_nodes(["gpu-001", "gpu-002"])
    cluster.create(custom("Fabric", "compute", {"discovery": {"agent": {}}}))
    says(cluster, "Fabric", "compute", "Ready", "NoReports", "agent.enabled")
    with simulated(tmp_path / "subnet", dump(groups=2)) as subnet:
        for node in nodes:
            agents.once(node, infiniband_host(subnet, node, tmp_path / node))
    rail_1 = {"gpu-001": "leaf-01-r1", "gpu-002": "leaf-02-r1"}
    labelled(cluster, "leafwise.dev/rail-1", rail_1)
    labelled(cluster, "leafwise.dev/spine", {"gpu-001": "spine-1", "gpu-002": "spine-2"})
    says(cluster, "Fabric", "compute", "Current", "Discovered")
    port = cluster.get("LinkReport", "gpu-001")["spec"]["ports"][0]
    assert (port["device"], port["gbps"], port["lanes"], port["uplinkGbps"]) == ("mlx5_0", 200, 4, 400)

    agents.once("gpu-001", tmp_path / "no-adapters")
    says(cluster, "Fabric", "compute", "Current", "PortLost", "gpu-001 mlx5_0")
    edit(cluster, "LinkReport", "gpu-002", staleAt="2020-01-01T00:00:00Z")
    says(cluster, "Fabric", "compute", "Current", "ReportStale", "gpu-002")
    operator.kill()
    edit(cluster, "LinkReport", "gpu-001", ports=[])
    operator.start()
    says(cluster, "Fabric", "compute", "Current", "SourceEmpty", "gpu-001")
    labelled(cluster, "leafwise.dev/rail-1", rail_1)
    assert cluster.get("Fabric", "compute")["metadata"]["generation"] == 1


@needs_ibsim
def test_a_look_costs_the_same_on_a_larger_subnet(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    costs = []
    for groups in (2, 8):
        with simulated(tmp_path / f"subnet-{groups}", dump(groups)) as subnet:
            host = infiniband_host(subnet, "gpu-001", tmp_path / f"host-{groups}")
            monkeypatch.setenv("PATH", f"{host / 'bin'}:{TOOLS}")
            probe, counts = InfiniBandProbe(host / "sys"), [subnet.queries()]
            for _ in range(2):
                ports, problems = probe.look()
                assert (len(ports), problems) == (2, [])
                counts.append(subnet.queries())
            costs.append((counts[1] - counts[0], counts[2] - counts[1]))
    assert costs[0] == costs[1]
    assert costs[0][1] == 2 * 3


@pytest.mark.usefixtures("operator")
def test_ethernet(cluster: Cluster, agents: Agents, tmp_path: Path) -> None:
    nodes = cluster.add_nodes(["n1", "n2"])
    cluster.create(custom("Fabric", "compute", {"transport": "RoCE", "discovery": {"agent": {}}}))
    frontend = {"role": "Frontend", "discovery": {"agent": {"devices": ["eno*"]}}}
    cluster.create(custom("Fabric", "frontend", frontend))
    with lan() as network:
        network.add(*nodes, "leaf-n1", "leaf-n2", "tor")
        for number, node in enumerate(nodes, start=1):
            network.cable(node, "ens1", f"leaf-{node}", "swp1")
            network.cable(node, "eno1", "tor", f"swp{number}")
            (tmp_path / node / "sys/class/net/ens1/device/infiniband").mkdir(parents=True)
        network.start("n1", "-r")  # As the chart runs it.
        for machine in ("n2", "leaf-n1", "leaf-n2", "tor"):
            network.start(machine)
        cluster.wait_for(
            lambda: all(network.capture(node, "keyvalue").count("chassis.name") == 2 for node in nodes)
        )

        for style in ("json", "json0", "keyvalue"):
            (tmp_path / "n1.txt").write_text(network.capture("n1", style))
            assert leaves_from(discover(tmp_path / "n1.txt")) == {"n1": "tor leaf-n1"}
        cluster.wait_for(lambda: "name=n2" in network.capture("tor", "keyvalue"))
        (tmp_path / "tor.json").write_text(network.capture("tor", "json"))
        assert leaves_from(discover(tmp_path / "tor.json")) == {"n2": "tor"}

        agents.once("n2", tmp_path / "n2", network.socket("n2"))
        agent = agents.start("n1", tmp_path / "n1", "--interval=0.2", lldpd=network.socket("n1"))
        try:
            labelled(cluster, "leafwise.dev/leaf", {"n1": "leaf-n1", "n2": "leaf-n2"})
            labelled(cluster, "frontend.leafwise.dev/leaf", {"n1": "tor", "n2": "tor"})
            network.unplug("n1", "ens1")
            says(cluster, "Fabric", "compute", "Current", "PortLost", "n1 ens1")
            network.cable("n1", "ens1", "leaf-n2", "swp2")
            labelled(cluster, "leafwise.dev/leaf", {"n1": "leaf-n2", "n2": "leaf-n2"})
            says(cluster, "Fabric", "compute", "Current", "Discovered")
        finally:
            agent.terminate()
            _, log = agent.communicate(timeout=30)
        assert agent.returncode == 0, log
    says(cluster, "Fabric", "compute", "Current", "ReportStale", "n1")


def test_a_renamed_device_leaves_no_ghost_and_a_dark_one_keeps_its_date() -> None:
    def port(device: str, leaf: str) -> Port:
        return Port(device=device, transport="InfiniBand", leaf=leaf)

    first = with_lost_ports([port("ibp0", "a")], [port("mlx5_0", "a"), port("mlx5_1", "b")], now=0)
    assert [(each.device, each.lost_at) for each in first] == [
        ("ibp0", None),
        ("mlx5_1", "1970-01-01T00:00:00Z"),
    ]
    assert with_lost_ports([port("ibp0", "a")], first, now=99) == first
