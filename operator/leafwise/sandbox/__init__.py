"""A throw-away Kubernetes control plane on loopback, for the demo and the tests.

etcd, kube-apiserver, kube-scheduler and kube-controller-manager are the real programs. Only the kubelet is
simulated, so no container runs, and hundreds of nodes cost no more than their Node objects.
"""

from leafwise.sandbox.client import ApiError, Client, Json
from leafwise.sandbox.control_plane import ControlPlane
from leafwise.sandbox.errors import SandboxError
from leafwise.sandbox.kubelet import Kubelet
from leafwise.sandbox.nodes import add_nodes, gpu_node
from leafwise.sandbox.programs import install
from leafwise.sandbox.waiting import WaitTimeout, wait_for
from leafwise.sandbox.watcher import Watcher

__all__ = [
    "ApiError",
    "Client",
    "ControlPlane",
    "Json",
    "Kubelet",
    "SandboxError",
    "WaitTimeout",
    "Watcher",
    "add_nodes",
    "gpu_node",
    "install",
    "wait_for",
]
