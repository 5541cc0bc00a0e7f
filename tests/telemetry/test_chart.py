"""The chart's Prometheus settings, ServiceMonitor and alert rules."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from leafwise.cli.run import command
from leafwise.sandbox import Json, install
from tests.support.paths import CHART

pytestmark = pytest.mark.slow

PROMTOOL = shutil.which("promtool", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def helm(**values: Json) -> subprocess.CompletedProcess[str]:
    arguments = [install() / "helm", "template", "leafwise", CHART, "--kube-version=1.34.0", "--values=-"]
    return subprocess.run(arguments, input=json.dumps(values), capture_output=True, text=True)


def render(**values: Json) -> dict[str, Json]:
    result = helm(**values)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return {obj["kind"]: obj for obj in objects if "webhook" not in obj["metadata"]["name"]}


def test_by_default_there_is_none_of_it() -> None:
    objects = render()
    assert not {"Service", "ServiceMonitor", "PrometheusRule", "ConfigMap"} & objects.keys()
    assert "prometheus" not in json.dumps(objects["Deployment"])


def test_every_setting_reaches_the_command(tmp_path: Path) -> None:
    queries = {"port_errors": 'rate(errors{a="b: #c"}[$window])'}
    secrets = {
        f"{each}Secret": {"name": "thanos", "key": f"the-{each}"} for each in ("token", "password", "ca")
    }
    settings = {"headers": {"X-Scope-OrgID": "a: b"}, "labels": {"cluster": "x"}, "allowSloQueries": True}
    objects = render(
        prometheus={
            "url": "https://thanos.example",
            "username": "me",
            "queries": queries,
            **secrets,
            **settings,
        },
        metrics={"serviceMonitor": {"enabled": True, "labels": {"release": "stack"}}},
    )
    template = objects["Deployment"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    (mount,) = (each["mountPath"] for each in container["volumeMounts"] if each["name"] == "prometheus")
    (sources,) = (each["projected"]["sources"] for each in template["spec"]["volumes"] if "projected" in each)
    assert sources[-1] == {"configMap": {"name": objects["ConfigMap"]["metadata"]["name"]}}
    files = {item["path"]: item["key"] for each in sources[:-1] for item in each["secret"]["items"]}
    for name, text in (files | objects["ConfigMap"]["data"]).items():
        (tmp_path / name).write_text(text)
    given = command.make_context(
        "run",
        [each.replace(mount, str(tmp_path)) for each in container["args"][1:] if "--webhook" not in each],
    ).params
    for each in ("token", "password", "ca"):
        assert given[f"prometheus_{each}_file"].read_text() == f"the-{each}"
    assert yaml.safe_load(given["prometheus_queries"].read_text()) == queries
    assert (given["prometheus_header"], given["prometheus_label"]) == (
        ("X-Scope-OrgID=a: b",),
        ("cluster=x",),
    )
    assert given["allow_slo_queries"]

    service, monitor = objects["Service"], objects["ServiceMonitor"]
    assert monitor["metadata"]["labels"]["release"] == "stack"
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    (port,) = service["spec"]["ports"]
    assert monitor["spec"]["endpoints"] == [{"port": port["name"]}]
    assert {"name": port["targetPort"], "containerPort": given["metrics_port"]} in container["ports"]


@pytest.mark.parametrize("settings", [{"url": "http://me:pw@thanos.example"}, {"tokenSecret": {"name": "a"}}])
def test_refused_values(settings: Json) -> None:
    assert next(iter(settings)) in helm(prometheus=settings).stderr


# Each alert's series with values that fire it, and with values that nearly do.
ALERTS = {
    "LeafwiseNotDeciding": {"leafwise_free_accelerators": ("1 stale", "0x30")},
    "LeafwiseLeafShared": {'leafwise_shared_leaves{fabric="a"}': ("2x30", "2x10 0 2x18")},
    "LeafwiseStrayTraffic": {'leafwise_stray_ports{fabric="a"}': ("2x30", "2x18 0x12")},
    "LeafwiseLinkDegraded": {'leafwise_degraded_links{fabric="a"}': ("1x30", "0x30")},
    "LeafwiseCannotReadPrometheus": {"leafwise_prometheus_up": ("0x30", "1x20 0x9")},
    "LeafwiseInferenceWaiting": {
        'leafwise_waiting_workloads{kind="InferenceJob",reason="NeverFits"}': ("1x30", "1x20 stale"),
        'leafwise_waiting_workloads{kind="TrainingJob",reason="NodesHeld"}': ("9x30", "9x30"),
    },
    "LeafwiseSlowDecisions": {
        'leafwise_decision_seconds_bucket{le="1.0"}': ("0+80x30", "0+95x30"),
        'leafwise_decision_seconds_bucket{le="2.5"}': ("0+100x30", "0+100x30"),
        'leafwise_decision_seconds_bucket{le="+Inf"}': ("0+100x30", "0+100x30"),
    },
}


@pytest.mark.skipif(not PROMTOOL, reason="needs promtool")
def test_each_alert_fires_and_nearly_fires(tmp_path: Path) -> None:
    rules = render(metrics={"rules": {"enabled": True}})["PrometheusRule"]["spec"]
    assert [rule["alert"] for rule in rules["groups"][0]["rules"]] == list(ALERTS)
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values[quiet]} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)',
                    "eval_time": "25m",
                    "exp_samples": [{"labels": "{}", "value": 1 - quiet}],
                }
            ],
        }
        for alert, series in ALERTS.items()
        for quiet in (0, 1)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    for arguments in (("check", "rules", "rules.yaml"), ("test", "rules", "tests.yaml")):
        done = subprocess.run([PROMTOOL, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
