"""The operator's own certificate, under the chart's rights, as the API server and a TLS client see it."""

import socket
import ssl
from base64 import b64decode
from contextlib import ExitStack

import pytest

from leafwise.sandbox import ApiError, wait_for
from leafwise.sandbox.operator_process import OperatorProcess
from tests.integrations.builders import GATE
from tests.integrations.webhook import NAME, WebhookRelease
from tests.support.history import HELM_MADE_CERTIFICATE, checked_out
from tests.support.paths import CHART

CONFIGURATION = "MutatingWebhookConfiguration"


class Install(WebhookRelease):
    """The chart with its defaults. Each replica is a process on a loopback address of its own."""

    def __init__(self, cluster, folder, stack):
        super().__init__(cluster, folder)
        self._stack = stack
        self.manifest = folder / "manifest.yaml"

    def helm(self, verb, chart=CHART):
        options = ["--namespace", self.namespace, "--skip-crds", self.values]
        return self._cluster.plane.run("helm", verb, "hooked", chart, *options).stdout

    def token(self):
        return self._cluster.plane.service_account_token(self.namespace, NAME)

    def start(self, address):
        plane = self._cluster.plane
        pod = self._cluster.get("Deployment", NAME, namespace=self.namespace)["spec"]["template"]["spec"]
        flags = [each for each in pod["containers"][0]["args"] if each.startswith(("--webhook", "--lease"))]
        replica = OperatorProcess(plane, plane.write_kubeconfig("replica", self.token()))
        self._stack.callback(replica.kill)
        replica.start(f"--listen-address={address}", *flags, wait=False)
        return replica

    def bundles(self):
        webhooks = self._cluster.get(CONFIGURATION, NAME)["webhooks"]
        return {b64decode(each["clientConfig"].get("caBundle", "")).decode() for each in webhooks}

    def served(self, address):
        """The certificate of a new connection, which the configuration must trust. None if none listens."""
        try:
            connection = socket.create_connection((address, self.port))
        except ConnectionRefusedError:
            return None
        (bundle,) = self.bundles()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=bundle)
        with context.wrap_socket(
            connection, server_hostname=f"{NAME}-webhook.{self.namespace}.svc"
        ) as secured:
            return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True))


@pytest.fixture
def install(cluster, tmp_path):
    with ExitStack() as stack:
        yield Install(cluster, tmp_path, stack)


def test_rendered_and_applied_two_replicas_share_one_certificate_and_renew_it_with_no_gap(cluster, install):
    addresses = ("127.0.0.1", "127.0.0.2")
    install.manifest.write_text(install.helm("template"))
    cluster.plane.run("kubectl", "apply", "-f", install.manifest)
    try:
        install.route_here()
        replicas = [install.start(address) for address in addresses]
        cluster.wait_for(lambda: all(map(install.served, addresses)))
        (first,) = set(map(install.served, addresses))
        assert install.gates("bulk") == [GATE]

        # A tool that heals drift finds none. kubectl sends a budget's selector whether it has changed or not.
        again = cluster.plane.run("kubectl", "apply", "-f", install.manifest).stdout.splitlines()
        assert [line for line in again if "unchanged" not in line and "disruptionbudget" not in line] == []
        cluster.plane.run("kubectl", "apply", "--server-side", "-f", install.manifest)
        assert install.bundles() == {first}

        def renewed():
            served = set(map(install.served, addresses))
            assert None not in served
            assert install.gates("bulk") == [GATE]
            return first not in served and served

        cluster.patch("Secret", f"{NAME}-webhook-tls", {"data": {"tls.key": ""}}, namespace=install.namespace)
        (second,) = wait_for(renewed)  # Unlike the cluster's, it does not retry a failed assertion.
        assert install.bundles() == {second + first}
        assert "".join(each.log() for each in replicas).count("Issued a certificate") == 2

        account = cluster.with_token(install.token())
        for kind in ("Secret", CONFIGURATION):
            path = cluster.path(kind, namespace=install.namespace)
            for method, target in [("GET", path), ("POST", path), ("GET", f"{path}/another")]:
                with pytest.raises(ApiError, match="forbidden"):
                    account.request(method, target, {} if method == "POST" else None)
    finally:
        cluster.plane.run("kubectl", "delete", "--wait=false", "-f", install.manifest)
        cluster.wait_for(lambda: install.gates("bulk") == [])


def test_an_upgrade_takes_over_the_certificate_that_helm_made(cluster, install, tmp_path):
    install.helm("install", checked_out(HELM_MADE_CERTIFICATE, tmp_path, "charts") / "charts/leafwise")
    try:
        before = install.secret(), install.bundles()
        install.helm("upgrade")
        assert (install.secret(), install.bundles()) == before
        install.route_here()
        install.start("127.0.0.1")
        install.wait_until_called()
        assert (install.secret(), install.bundles()) == before
    finally:
        install.uninstall()
