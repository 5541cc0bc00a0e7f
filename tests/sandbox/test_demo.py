import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from leafwise.sandbox import wait_for
from leafwise.sandbox.demo.monitoring import monitoring
from leafwise.sandbox.demo.narrator import Narrator
from leafwise.sandbox.demo.stage import Stage
from leafwise.sandbox.operator_process import LEAFWISE
from tests.telemetry.servers import fetch


@pytest.mark.cluster
@pytest.mark.slow
def test_the_demo_tells_its_story_stays_up_for_kubectl_and_stops(tmp_path):
    with subprocess.Popen(
        [*LEAFWISE, "demo", "--keep"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output and (line := demo.stdout.readline()):
                output += line
            assert "Ctrl-C" in output, output
            exports = "\n".join(re.findall(r"export .*", output))
            jobs = subprocess.check_output(
                ["sh", "-c", f"{exports}\nkubectl --cache-dir=cache get trainingjobs"],
                cwd=tmp_path,
                text=True,
            )
            labelled = "kubectl run p --image=i -l leafwise.dev/class=auto --dry-run=server -o json"
            pod = json.loads(
                subprocess.check_output(
                    ["sh", "-c", f"{exports}\n{labelled} --cache-dir=cache"], cwd=tmp_path
                )
            )
            url = re.search(r"dashboard is at (\S+)", output)[1]
            page = json.loads(fetch(url + "api/overview"))
            assert "simulated" in json.loads(fetch(url + "api/pulse"))["notice"]

            def finetune():
                workloads = json.loads(fetch(url + "api/overview"))["workloads"]
                (found,) = (each for each in workloads if each["name"].endswith("/finetune"))
                return {"state": found["state"]} | {c["type"]: c["reason"] for c in found["conditions"]}

            wait_for(lambda: finetune().get("Diagnosed") == "DegradedLink", "the diagnosis")
            finish = re.search(r"kubectl label pods .*", output)[0].replace("JOB", "finetune")
            subprocess.check_output(["sh", "-c", f"{exports}\n{finish} --cache-dir=cache"], cwd=tmp_path)
            wait_for(lambda: finetune()["state"] == "Succeeded", "finetune to succeed")
            demo.send_signal(signal.SIGTERM)
            assert demo.wait(60) == 0
        finally:
            demo.kill()

    def figures(name):
        """The plain scheduler's and Leafwise's, for pretrain and then for finetune."""
        return [(int(plain), int(ours)) for plain, ours in re.findall(rf"{name} +(\d+) +(\d+)", output)]

    assert [(plain > 0, ours) for plain, ours in figures("shared leaves")] == [(True, 0), (True, 0)]
    assert [ours for _, ours in figures("inference groups")] == [1, 1]
    groups = [ours for _, ours in figures("training groups")]
    assert groups == [3, 3]
    assert [ours for _, ours in figures("rank-to-rank hops")] == [count - 1 for count in groups]
    assert re.search(r"finetune +Pending", output)
    assert "20 workers fit now" in output
    assert "It fits when TrainingJob default/pretrain ends" in output
    assert (page["gpus"]["serving"], page["gpus"]["training"]) == (12, 22 * 8)
    assert pod["spec"]["schedulingGates"] == [{"name": "leafwise.dev/placement"}]
    assert "It has 0 pods meanwhile" in output
    assert re.search(r"finetune +Running.*pretrain +Succeeded", jobs, re.DOTALL)
    small = " ".join(output.partition("one leaf group")[2].split())
    assert re.search(r"speech Pending .* vision Pending .* 256 of the cluster's 256 GPUs", small)
    assert "GPUs: 2 serving, 248 training" in small and "vision is Isolated ByRail" in small
    assert "chat =mlx5_7 vision =mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_4,mlx5_5,mlx5_6 " in small
    story = output.partition("Your turn")[0]  # What follows holds paths of any length.
    assert max(map(len, story.splitlines())) <= 80
    assert not Path(re.search(r"KUBECONFIG=(\S+)", output)[1]).parent.exists()


def test_the_demo_goes_on_when_prometheus_cannot_be_installed(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LEAFWISE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with monitoring(Stage(plane=None, operator=None, narrator=Narrator())) as suggestions:
        assert suggestions == []
    assert "goes on with nothing measured. Cannot install" in " ".join(capsys.readouterr().out.split())


def test_a_file_that_is_no_fabric_gets_one_line_before_anything_starts(tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n")
    for name in ("notes.txt", "missing.txt"):
        done = subprocess.run(
            [*LEAFWISE, "demo", "--fabric", name], cwd=tmp_path, capture_output=True, text=True
        )
        (line,) = done.stderr.splitlines()
        assert (done.returncode, done.stdout) == (1, "") and name in line
