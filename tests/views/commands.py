"""Runs the commands in this process, and holds each run to what all of them promise."""

import json
from importlib import import_module
from pathlib import Path

import yaml
from click.testing import CliRunner, Result

from leafwise.sandbox import Json


def invoke(name: str, *arguments: object, kubeconfig: Path | str, given: list[Json] | str = "") -> Result:
    return CliRunner().invoke(
        import_module(f"leafwise.cli.{name}").command,
        list(map(str, arguments)),
        input=given if isinstance(given, str) else yaml.safe_dump_all(given),
        env={"KUBECONFIG": str(kubeconfig), "KUBERNETES_SERVICE_HOST": None},
        catch_exceptions=False,
    )


class Commands:
    def __init__(self, kubeconfig: Path | str, *always: object) -> None:
        self._kubeconfig, self._always = kubeconfig, always

    def run(self, name: str, *arguments: object, given: list[Json] | str = "") -> Result:
        return invoke(name, *self._always, *arguments, kubeconfig=self._kubeconfig, given=given)

    def text(self, *arguments: object, given: list[Json] | str = "") -> str:
        """With its white space made single spaces."""
        result = self.run(*arguments, given=given)
        assert result.exit_code == 0, result.stderr
        assert max(map(len, result.stdout.splitlines())) <= 80, result.stdout
        return " ".join(result.stdout.split())

    def json(self, *arguments: object, given: list[Json] | str = "") -> Json:
        result = self.run(*arguments, "-o", "json", given=given)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def error(self, *arguments: object, given: list[Json] | str = "") -> str:
        result = self.run(*arguments, given=given)
        assert (result.exit_code, result.stdout) == (1, "")
        (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Warning"))
        return line


def advice_of(found: Json) -> dict[str, Json]:
    return {each["change"]: each for each in found["advice"]}


def account(cluster, name, kind, rules):
    """The kubeconfig of someone with one Role or ClusterRole."""
    rbac, role = {"apiVersion": "rbac.authorization.k8s.io/v1"}, f"{cluster.namespace}-{name}"
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    cluster.create(rbac | {"kind": kind, "metadata": {"name": role}, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": cluster.namespace}],
    }
    cluster.create(rbac | {"kind": f"{kind}Binding", "metadata": {"name": role}} | binding)
    token = cluster.plane.service_account_token(cluster.namespace, name)
    return cluster.plane.write_kubeconfig(role, token, cluster.namespace)
