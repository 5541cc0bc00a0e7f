"""The demo's three jobs, each as a Leafwise kind and as the plain Kubernetes object with the same pods."""

from dataclasses import dataclass

from leafwise.api.base import API_VERSION
from leafwise.api.names import INFERENCE_JOB_LABEL, TRAINING_JOB_LABEL
from leafwise.sandbox.client import Json

PLAIN_LABEL = "app"


@dataclass(frozen=True, kw_only=True)
class DemoJob:
    name: str
    pods: int
    gpus: int
    serves: bool = False

    @property
    def kind(self) -> str:
        return "InferenceJob" if self.serves else "TrainingJob"

    def selector(self, *, plain: bool) -> str:
        ours = INFERENCE_JOB_LABEL if self.serves else TRAINING_JOB_LABEL
        return f"{PLAIN_LABEL if plain else ours}={self.name}"

    def manifest(self) -> Json:
        spec = {"replicas": self.pods, "slo": {"latency": "200ms"}} if self.serves else {"workers": self.pods}
        return self._object(API_VERSION, self.kind, {**spec, "template": {"spec": self._pod_spec()}})

    def plain_manifest(self) -> Json:
        labels = {PLAIN_LABEL: self.name}
        template: Json = {"metadata": {"labels": labels}, "spec": self._pod_spec()}
        if self.serves:
            spec = {"replicas": self.pods, "selector": {"matchLabels": labels}, "template": template}
            return self._object("apps/v1", "Deployment", spec)
        template["spec"]["restartPolicy"] = "Never"
        sizes = {"parallelism": self.pods, "completions": self.pods}
        return self._object("batch/v1", "Job", {**sizes, "completionMode": "Indexed", "template": template})

    def _object(self, api_version: str, kind: str, spec: Json) -> Json:
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec}

    def _pod_spec(self) -> Json:
        limits = {"nvidia.com/gpu": self.gpus, "cpu": 12 * self.gpus, "memory": f"{128 * self.gpus}Gi"}
        container = {"name": "main", "image": f"example.com/{self.name}", "resources": {"limits": limits}}
        return {"containers": [container]}


CHAT = DemoJob(name="chat", pods=12, gpus=1, serves=True)
PRETRAIN = DemoJob(name="pretrain", pods=20, gpus=8)
# Beside the other two there are nodes enough for this one, but only by counting those on chat's leaves.
FINETUNE = DemoJob(name="finetune", pods=22, gpus=8)
