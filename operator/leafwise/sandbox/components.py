"""The command lines of the control plane's programs, and why they differ from a production cluster's."""

from pathlib import Path

_CLIENT_FLAGS = ("--leader-elect=false", "--secure-port=0")
# At the stock limits (20 requests a second for each controller, 50 for the scheduler) a large gang is slow.
_RAISED_LIMITS = ("--kube-api-qps=2000", "--kube-api-burst=4000")

# These would only add writes for every node, pod or namespace.
_UNUSED_CONTROLLERS = (
    "ttl-controller",
    "endpoints-controller",
    "endpointslice-mirroring-controller",
    "persistentvolume-attach-detach-controller",  # It polls ten times a second.
    "serviceaccount-token-controller",
    "root-ca-certificate-publisher-controller",
)


def etcd(folder: Path, client_port: int, peer_port: int) -> list[str]:
    client, peer = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    return [
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={client}",
        f"--advertise-client-urls={client}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        "--unsafe-no-fsync",
        "--logger=zap",
        "--log-level=warn",
    ]


def api_server(folder: Path, port: int, etcd_port: int) -> list[str]:
    # The server makes its own certificate before it reads this key, so nothing here needs a crypto library.
    key = folder / "apiserver.key"
    return [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # An Endpoints object may not hold a loopback address.
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--etcd-servers=http://127.0.0.1:{etcd_port}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--allow-privileged=true",
        "--disable-admission-plugins=TaintNodesByCondition",  # A simulated node is born Ready.
        "--delete-collection-workers=8",
        "--profiling=false",
    ]


def scheduler(kubeconfig: Path, *, stock_limits: bool) -> list[str]:
    return [f"--kubeconfig={kubeconfig}", *_CLIENT_FLAGS, *(() if stock_limits else _RAISED_LIMITS)]


def controller_manager(folder: Path, kubeconfig: Path, *, stock_limits: bool) -> list[str]:
    return [
        f"--kubeconfig={kubeconfig}",
        *_CLIENT_FLAGS,
        *(() if stock_limits else _RAISED_LIMITS),
        "--controllers=" + ",".join(["*", *(f"-{name}" for name in _UNUSED_CONTROLLERS)]),
        # Simulated nodes send no heartbeats. The node controller stays on, to taint cordoned and dead nodes.
        "--node-monitor-grace-period=8760h",
        "--node-monitor-period=2s",
        "--node-eviction-rate=100",
        f"--flex-volume-plugin-dir={folder / 'volume-plugins'}",  # It would create one under /usr.
    ]
