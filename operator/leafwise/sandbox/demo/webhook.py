"""What the chart does for the operator's webhook, on a control plane that runs no pods."""

from base64 import b64encode

from leafwise.api import names
from leafwise.sandbox.client import ApiError, Json
from leafwise.sandbox.control_plane import ControlPlane, free_ports

_PROBE: Json = {
    "metadata": {"name": "probe", "labels": {names.CLASS_LABEL: "auto"}},
    "spec": {"containers": [{"name": "main", "image": "example.com/probe"}]},
}
_IS_GATED = (
    f"has(object.spec.schedulingGates) && object.spec.schedulingGates.exists(g, g.name == '{names.GATE}')"
)


def register_webhook(plane: ControlPlane) -> list[str]:
    """Returns the flags with which the operator serves it."""
    (port,) = free_ports(1)
    # The API server's own certificate is good for any port of the loopback address.
    (plane.folder / "tls.crt").symlink_to(plane.ca_file)
    (plane.folder / "tls.key").symlink_to(plane.ca_file.with_suffix(".key"))
    common: Json = {
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/gate",
            "caBundle": b64encode(plane.ca_file.read_bytes()).decode(),
        },
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
    }
    labelled = _has(names.CLASS_LABEL)
    webhooks: list[Json] = [
        {"name": "gate.leafwise.dev", "objectSelector": _all(labelled, _lacks(names.TRAINING_JOB_LABEL))},
        # A TrainingJob's pods come with their gate and variables, but anyone can copy their label.
        {
            "name": "claimed.gate.leafwise.dev",
            "objectSelector": _all(labelled, _has(names.TRAINING_JOB_LABEL)),
            "matchConditions": [{"name": "not-gated-yet", "expression": f"!({_IS_GATED})"}],
        },
        {
            "name": "default.gate.leafwise.dev",
            "failurePolicy": "Ignore",
            "namespaceSelector": _all(_has(names.DEFAULT_CLASS_LABEL)),
            "objectSelector": _all(_lacks(names.CLASS_LABEL)),
        },
    ]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    plane.client.create(
        {**kind, "metadata": {"name": "leafwise-demo"}, "webhooks": [common | each for each in webhooks]}
    )
    return ["--listen-address=127.0.0.1", f"--webhook-port={port}", f"--webhook-certs={plane.folder}"]


def gates_pods(plane: ControlPlane) -> bool:
    try:
        made = plane.client.request("POST", plane.client.path("Pod"), _PROBE, query={"dryRun": "All"})
    except ApiError:  # It does not listen yet.
        return False
    return "schedulingGates" in made["spec"]


def _all(*requirements: Json) -> Json:
    return {"matchExpressions": list(requirements)}


def _has(label: str) -> Json:
    return {"key": label, "operator": "Exists"}


def _lacks(label: str) -> Json:
    return {"key": label, "operator": "DoesNotExist"}
