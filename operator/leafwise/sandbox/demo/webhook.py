"""What the chart does for the operator's webhook, on a control plane that runs no pods."""

from base64 import b64encode

from leafwise.api import names
from leafwise.sandbox.client import ApiError, Json
from leafwise.sandbox.control_plane import ControlPlane, free_ports

_PROBE: Json = {
    "metadata": {"name": "probe", "labels": {names.CLASS_LABEL: "auto"}},
    "spec": {"containers": [{"name": "main", "image": "example.com/probe"}]},
}


def register_webhook(plane: ControlPlane) -> list[str]:
    """Returns the flags with which the operator serves it."""
    (port,) = free_ports(1)
    # The API server's own certificate is good for any port of the loopback address.
    (plane.folder / "tls.crt").symlink_to(plane.ca_file)
    (plane.folder / "tls.key").symlink_to(plane.ca_file.with_suffix(".key"))
    webhook = {
        "name": "gate.leafwise.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/gate",
            "caBundle": b64encode(plane.ca_file.read_bytes()).decode(),
        },
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "objectSelector": {"matchExpressions": [{"key": names.CLASS_LABEL, "operator": "Exists"}]},
        # A TrainingJob's pods come with their gate and their network variables.
        "matchConditions": [
            {
                "name": "no-training-job",
                "expression": f"!('{names.TRAINING_JOB_LABEL}' in object.metadata.labels)",
            }
        ],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    plane.client.create({**kind, "metadata": {"name": "leafwise-demo"}, "webhooks": [webhook]})
    return ["--listen-address=127.0.0.1", f"--webhook-port={port}", f"--webhook-certs={plane.folder}"]


def gates_pods(plane: ControlPlane) -> bool:
    try:
        made = plane.client.request("POST", plane.client.path("Pod"), _PROBE, query={"dryRun": "All"})
    except ApiError:  # It does not listen yet.
        return False
    return "schedulingGates" in made["spec"]
