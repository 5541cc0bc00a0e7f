"""Credentials, TLS, options, and servers that are not well."""

import base64
import json
import shutil
import ssl
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from leafwise.cli.prometheus import prometheus_options, reading
from leafwise.telemetry import prometheus
from leafwise.telemetry.source import Source
from tests.telemetry.servers import Handler, free_port, reply, serving

SECRET = "s3cr3t-value"


@click.command()
@prometheus_options
def ask(source: Source | None) -> None:
    with reading(source) as server:
        try:
            click.echo(server.query("up")[0].value)
        except prometheus.QueryRefused as error:
            raise click.ClickException(f"refused: {error}") from None


def run(*flags: object) -> str:
    result = CliRunner().invoke(ask, [f"--prometheus-{flag}" for flag in flags], catch_exceptions=False)
    assert SECRET not in result.output
    assert (result.exit_code == 0) == (result.output == "1.0\n")
    return result.output


def result(content: object) -> str:
    return json.dumps({"status": "success", "data": {"result": content}})


def wanting(**headers: str) -> Callable[[Handler], None]:
    def answer(handler: Handler) -> None:
        if all(handler.headers[name.replace("_", "-")] == value for name, value in headers.items()):
            reply(handler, result([{"metric": {}, "value": [0, "1"]}]))
        else:
            reply(handler, f"not {handler.headers}", 401)

    return answer


@pytest.fixture
def secret(tmp_path: Path) -> Path:
    (tmp_path / "secret").write_text(f"{SECRET}\n")
    return tmp_path / "secret"


def test_a_token_and_a_tenant(secret: Path) -> None:
    with serving(wanting(Authorization=f"Bearer {SECRET}", X_Scope_OrgID="a|b")) as address:
        flags = (f"url=http://{address}/", f"token-file={secret}")
        assert run(*flags, "header=X-Scope-OrgID=a|b") == "1.0\n"
        assert "HTTP 401: check the credentials" in run(*flags)


def test_a_rotated_token_is_picked_up(secret: Path) -> None:
    with serving(wanting(Authorization="Bearer new")) as address:
        client = prometheus.Prometheus(Source(url=f"http://{address}", token_file=secret))
        with pytest.raises(prometheus.Unavailable, match="401"):
            client.query("up")
        secret.write_text("new")
        assert client.query("up") == [({}, 1)]


def test_basic_authentication(secret: Path) -> None:
    with serving(
        wanting(Authorization="Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode())
    ) as address:
        assert run(f"url=http://{address}", "username=me", f"password-file={secret}") == "1.0\n"
        assert run(f"url=http://me:{SECRET}@{address}") == "1.0\n"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_private_ca(tmp_path: Path) -> None:
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out ca -subj /CN=test -addext"
    subprocess.run(
        [*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    with serving(wanting(), tls) as address:
        assert run(f"url=https://{address}", f"ca-file={tmp_path / 'ca'}") == "1.0\n"
        assert "TLS failed" in run(f"url=https://{address}")


def drip(handler: Handler) -> None:
    handler.send_response(200)
    handler.end_headers()
    while True:
        handler.wfile.write(b" ")
        time.sleep(0.05)


RUBBISH = "not that of a Prometheus"
ANSWERS = {
    "html": (lambda h: reply(h, "<html>Sign in</html>"), RUBBISH),
    "binary": (lambda h: reply(h, b"\xff\x00\xfe"), RUBBISH),
    "other json": (lambda h: reply(h, "[1]"), RUBBISH),
    "deep json": (lambda h: reply(h, "[" * 100_000), RUBBISH),
    "no list": (lambda h: reply(h, result({"a": 1})), RUBBISH),
    "no value": (lambda h: reply(h, result([{"metric": {}}])), RUBBISH),
    "no number": (lambda h: reply(h, result([{"metric": {}, "value": [0, "x"]}])), RUBBISH),
    "vast number": (lambda h: reply(h, result([{"metric": {}, "value": [0, 10**400]}])), RUBBISH),
    "odd labels": (lambda h: reply(h, result([{"metric": {"node": []}, "value": [0, "1"]}])), RUBBISH),
    "cut short": (lambda h: reply(h, "{", **{"Content-Length": "99"}), "connection"),
    "too large": (lambda h: reply(h, " " * 2**21), "larger than 1 MiB"),
    "a redirect": (lambda h: reply(h, "", 302, Location="/login"), "HTTP 302"),
    "overloaded": (lambda h: reply(h, str(h.headers), 503), "HTTP 503"),
    "an echo": (lambda h: reply(h, json.dumps({"error": h.headers["Authorization"]}), 400), "Bearer ***"),
    "without end": (drip, "no answer within 3 s"),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_bad_answer_is_one_line(name: str, secret: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(prometheus, "MOST_ANSWER_BYTES", 2**20)
    answer, words = ANSWERS[name]
    with serving(answer) as address:
        (line,) = run(f"url=http://{address}", f"token-file={secret}", "window=5").splitlines()
    assert words in line


def test_nobody_listens() -> None:
    address = f"127.0.0.1:{free_port()}"
    assert f"the connection to http://{address} failed" in run(f"url=http://me:{SECRET}@{address}")


@pytest.mark.parametrize(
    ("flags", "queries", "words"),
    [
        (["url="], "", "Missing option"),
        (["url=", "username=me"], "", "--prometheus-username needs --prometheus-url"),
        (["url=127.0.0.1"], "", "must look like"),
        ([f"url=http://me:{SECRET}/x@127.0.0.1"], "", "must look like"),
        ([f"header={SECRET}"], "", "--prometheus-header number 1"),
        (['label=a"}=b'], "", "--prometheus-label number 1"),
        ([], "port_erors: up", "line 1: there is no signal 'port_erors'; did you mean port_errors?"),
        ([], "port_errors: a\nport_errors: b", "line 2: port_errors is given twice"),
        ([], "port_errors: [a]", "must be text"),
        ([], "- a", "write one `signal: query`"),
        ([], "a: b: c", "line 1"),
    ],
)
def test_bad_options(flags: list[str], queries: str, words: str, tmp_path: Path) -> None:
    if queries:
        (tmp_path / "queries").write_text(queries)
        flags = [f"queries={tmp_path / 'queries'}"]
    with serving(wanting()) as address:
        assert words in run(f"url=http://{address}", *flags)
