"""Lets the user end a simulated pod, which has no process that could exit, by giving it a label."""

from contextlib import suppress

from leafwise.sandbox.client import ApiError
from leafwise.sandbox.control_plane import ControlPlane
from leafwise.sandbox.demo.narrator import Narrator

EXIT_LABEL = "demo.leafwise.dev/exit-code"
_EXIT_CODES = {str(code): code for code in range(256)}


def end_labelled_pods(plane: ControlPlane, narrator: Narrator) -> None:
    """Ends each running pod that has the label, with that exit code. Any other value is removed."""
    for pod in plane.client.list("Pod", labels=EXIT_LABEL, fields="status.phase=Running"):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        value = pod["metadata"]["labels"][EXIT_LABEL]
        with suppress(ApiError):  # The pod has gone, or the next round tries again.
            if value in _EXIT_CODES:
                plane.kubelet.fail(pod, exit_code=_EXIT_CODES[value])
            else:
                plane.client.patch(
                    "Pod", name, {"metadata": {"labels": {EXIT_LABEL: None}}}, namespace=namespace
                )
                narrator.say(f"Pod {namespace}/{name} runs on: {EXIT_LABEL} must be 0 to 255, not {value!r}.")
