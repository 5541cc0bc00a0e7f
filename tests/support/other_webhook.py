"""Another project's mutating webhook, which the API server calls after Leafwise's."""

import json
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from leafwise.sandbox import Json
from tests.support.cluster import Cluster
from tests.support.workloads import plain_pod


class OtherWebhook:
    """Serves `admit` for the pods of the test's namespace. It gives the pod to store, or None."""

    def __init__(self, cluster: Cluster, admit: Callable[[Json], Json | None]) -> None:
        self._cluster, self._admit, review = cluster, admit, self._review

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = asked.pop("request")
                answer = asked | {"response": {"uid": request["uid"], **review(request["object"])}}
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(json.dumps(answer))))
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_: object) -> None:
                pass

        # The API server's own certificate is good for any port of the loopback address.
        certificate, context = cluster.plane.ca_file, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        webhook = {
            "name": "other.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._server.server_port}/",
                "caBundle": b64encode(certificate.read_bytes()).decode(),
            },
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}},
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        cluster.create(kind | {"metadata": {"name": f"other-{cluster.namespace}"}, "webhooks": [webhook]})
        self._has_been_asked = False
        cluster.wait_for(self._is_in_effect)

    def stop(self) -> None:
        self._cluster.delete("MutatingWebhookConfiguration", f"other-{self._cluster.namespace}")
        self._server.shutdown()
        self._server.server_close()

    def _is_in_effect(self) -> bool:
        cluster = self._cluster
        cluster.request("POST", cluster.path("Pod"), plain_pod("probe"), query={"dryRun": "All"})
        return self._has_been_asked

    def _review(self, made: Json) -> Json:
        self._has_been_asked = True
        stored = self._admit(made)
        if stored is None:
            return {"allowed": False, "status": {"code": 409, "message": "not yet"}}
        changes = [
            {"op": "replace", "path": f"/{part}", "value": stored[part]} for part in ("metadata", "spec")
        ]
        patch = b64encode(json.dumps(changes).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch}
