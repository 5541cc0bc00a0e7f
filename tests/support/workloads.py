"""Plain Kubernetes workloads, kept short for tests."""

from typing import Any

from leafwise.sandbox import Json


def pod_spec(gpus: int = 0, **spec: Any) -> Json:
    resources = {"limits": {"nvidia.com/gpu": gpus}} if gpus else {}
    return {"containers": [{"name": "main", "image": "example.com/work", "resources": resources}], **spec}


def plain_pod(name: str, gpus: int = 0, **spec: Any) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec(gpus, **spec)}


def plain_job(name: str, pods: int, gpus: int = 0, **spec: Any) -> Json:
    template = {"spec": pod_spec(gpus, restartPolicy="Never")}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"parallelism": pods, "completions": pods, "template": template, **spec},
    }
