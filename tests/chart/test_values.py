"""What the chart renders from its values, and which values it refuses."""

import subprocess
import tomllib

import pytest
import yaml

import leafwise
from leafwise.api.names import DEFAULT_ACCELERATORS
from leafwise.sandbox import Json, install
from tests.support.paths import CHART, ROOT

pytestmark = pytest.mark.slow  # The first run downloads helm.

LEASE = "--lease=default/leafwise"
DIGEST = "sha256:" + "ab" * 32


def helm_template(*settings: str) -> subprocess.CompletedProcess[str]:
    command = [install() / "helm", "template", "leafwise", CHART, "--kube-version=1.34.0"]
    return subprocess.run([*command, *(f"--set={each}" for each in settings)], capture_output=True, text=True)


def render(*settings: str) -> list[Json]:
    result = helm_template(*settings)
    assert result.returncode == 0, result.stderr
    return [obj for obj in yaml.safe_load_all(result.stdout) if obj]


def deployment(*settings: str) -> Json:
    (found,) = (obj for obj in render(*settings) if obj["kind"] == "Deployment")
    return found["spec"]


def container(*settings: str) -> Json:
    return deployment(*settings)["template"]["spec"]["containers"][0]


def test_replicas_share_a_lease_and_a_disruption_budget() -> None:
    assert (deployment()["replicas"], LEASE in container()["args"]) == (2, True)
    budgets = [
        [obj for obj in render(f"replicas={n}") if obj["kind"] == "PodDisruptionBudget"] for n in (1, 2)
    ]
    assert [len(each) for each in budgets] == [0, 1]


def test_there_are_no_hooks() -> None:
    assert [obj for obj in render() if "helm.sh/hook" in obj["metadata"].get("annotations", {})] == []


def test_it_renders_the_same_every_time() -> None:
    assert render("agent.enabled=true") == render("agent.enabled=true")


@pytest.mark.parametrize(
    ("setting", "flag"),
    [
        ("rbac.create=false", "--webhook-certs=/etc/leafwise/webhook"),
        ("rbac.create=false,webhook.renewCertificate=true", "--webhook-configuration=leafwise"),
        ("webhook.certManager=true", "--webhook-certs=/etc/leafwise/webhook"),
    ],
)
def test_the_operator_issues_no_certificate_unasked_where_it_may_lack_the_right(
    setting: str, flag: str
) -> None:
    assert container(setting)["args"][-1] == flag


def test_the_default_accelerators_are_the_operators_own() -> None:
    flags = [f"--accelerator={name}" for name in DEFAULT_ACCELERATORS]
    assert container("webhook.enabled=false")["args"] == [
        "run",
        LEASE,
        "--health-port=8080",
        "--unhealthy-after=60",
        "--log-format=text",
        *flags,
    ]


def test_values_become_flags() -> None:
    rendered = container(
        "accelerators={example.com/npu}", "logFormat=json", "healthPort=9000", "observeOnly=true"
    )
    assert rendered["args"] == [
        "run",
        LEASE,
        "--health-port=9000",
        "--unhealthy-after=60",
        "--log-format=json",
        "--accelerator=example.com/npu",
        "--observe-only",
    ]
    assert rendered["ports"] == [{"name": "health", "containerPort": 9000}]


@pytest.mark.parametrize(
    ("settings", "image"),
    [
        ((), f"localhost/leafwise:{leafwise.__version__}"),
        (("image.repository=example.com:5000/lw", "image.tag=dev"), "example.com:5000/lw:dev"),
        (("image.tag=20261225",), "localhost/leafwise:20261225"),
        (("image.tag=dev", f"image.digest={DIGEST}"), f"localhost/leafwise@{DIGEST}"),
    ],
    ids=["the package's version", "a tag", "a build number", "a digest wins"],
)
def test_the_image(settings: tuple[str, ...], image: str) -> None:
    assert container(*settings)["image"] == image


def test_pod_labels_cannot_break_the_selector() -> None:
    spec = deployment("podLabels.team=ml", r"podLabels.app\.kubernetes\.io/name=other")
    assert {**spec["selector"]["matchLabels"], "team": "ml"}.items() <= spec["template"]["metadata"][
        "labels"
    ].items()


def test_an_administrator_can_bring_their_own_account_and_roles() -> None:
    objects = render(
        "rbac.create=false", "rbac.aggregate=false", "serviceAccount.create=false", "serviceAccount.name=mine"
    )
    assert [obj for obj in objects if "Role" in obj["kind"] or obj["kind"] == "ServiceAccount"] == []
    (operator,) = (obj for obj in objects if obj["kind"] == "Deployment")
    assert operator["spec"]["template"]["spec"]["serviceAccountName"] == "mine"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("logFormat=xml", "logFormat"),
        ("accelerators={gpu}", "accelerators"),
        ("healthPort=80", "healthPort"),
        ("image.digest=latest", "digest"),
        ("image.repository=example.com/leafwise:0.1.0", "image.repository must not end in a tag"),
        ("webhook.port=8080", "must differ"),
        ("prometheus.username=me", "prometheus.username needs prometheus.url"),
        ("webhook.certManager=true,webhook.renewCertificate=true", "not both"),
        ("replicaCount=2", "replicaCount"),
        ("serviceAccount.create=false", "serviceAccount.name is required"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting: str, named: str) -> None:
    result = helm_template(setting)
    assert result.returncode != 0
    assert named in result.stderr


def test_every_value_is_documented() -> None:
    page = (ROOT / "docs/values.md").read_text()
    assert [key for key in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{key}" not in page] == []


def test_the_image_build_sees_every_file_that_the_wheel_needs() -> None:
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = config["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = [config["project"]["readme"], *config["project"]["license-files"], *wheel["packages"]]
    needed += wheel.get("force-include", {})
    kept = tuple(
        line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")
    )
    assert [path for path in needed if not path.startswith(kept)] == []
