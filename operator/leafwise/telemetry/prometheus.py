"""Instant queries, with a deadline and a size limit, and with errors that are fit for a status.

No text from a library or a proxy is passed on, since either may quote the request's credentials.
"""

import io
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect
from requests.auth import HTTPBasicAuth

from leafwise.telemetry.source import Source

MOST_ANSWER_BYTES = 128 * 2**20
_NOT_PROMETHEUS = "the answer is not that of a Prometheus query API"


class Unavailable(Exception):
    """No query will work just now. The message follows "Prometheus cannot be read:"."""


class QueryRefused(Exception):
    """This query is at fault, and others may work."""


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float


class Prometheus:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._secrets = set(filter(None, source.headers.values()))
        self._deadline = 0.0
        session = requests.Session()
        session.stream = True
        session.verify = str(source.ca_file) if source.ca_file else True
        session.hooks["response"].append(self._receive)
        self._api = PrometheusConnect(
            url=source.url,
            headers=dict(source.headers),
            retry=urllib3.Retry(0, read=False),
            auth=self._authorize,  # type: ignore[arg-type]  # It goes to requests, which takes a callable.
            session=session,
        )

    def query(self, promql: str, at: float | None = None) -> list[Sample]:
        timeout = self.source.timeout
        self._deadline = time.monotonic() + timeout
        parameters = {"timeout": f"{timeout:g}"} | ({} if at is None else {"time": f"{at:.3f}"})
        try:
            return _samples(self._api.custom_query(promql, parameters, round(timeout)))
        except (requests.exceptions.SSLError, urllib3.exceptions.SSLError):
            raise Unavailable(
                "TLS failed: check the scheme, and the CA that signed its certificate"
            ) from None
        except (requests.Timeout, urllib3.exceptions.TimeoutError, TimeoutError):
            raise Unavailable(f"no answer within {timeout:g} s") from None
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise Unavailable(_NOT_PROMETHEUS) from None
        except (OSError, urllib3.exceptions.HTTPError):
            raise Unavailable(f"the connection to {self.source.url} failed") from None

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Files are read for each request, as Kubernetes rotates what it mounts."""
        source = self.source
        if source.token_file:
            token = _read_secret(source.token_file)
            if not (token.isascii() and token.isprintable()):
                raise Unavailable(f"{source.token_file} does not hold a token on one line")
            request.headers["Authorization"] = f"Bearer {token}"
        elif source.username is not None:
            password = _read_secret(source.password) if isinstance(source.password, Path) else source.password
            HTTPBasicAuth(source.username.encode(), password.encode())(request)
            self._secrets.add(password)
        self._secrets.update(str(request.headers.get("Authorization", "")).split()[1:])
        return request

    def _receive(self, response: requests.Response, **_: object) -> None:
        """The library's own timeout starts again with every byte, and it would read without end."""
        body = io.BytesIO()
        with response:
            while chunk := response.raw.read1(2**20, decode_content=True):
                body.write(chunk)
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                if body.tell() > MOST_ANSWER_BYTES:
                    raise QueryRefused(f"its answer is larger than {MOST_ANSWER_BYTES >> 20} MiB")
        if response.status_code != HTTPStatus.OK:
            raise self._failure(response.status_code, body.getvalue())
        body.seek(0)
        response.raw, response.encoding = body, "utf-8"

    def _failure(self, status: int, body: bytes) -> Exception:
        if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
            text = str(orjson.loads(body)["error"])
            for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
                text = text.replace(secret, "***")
            return QueryRefused(" ".join(text.split())[:200])
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return Unavailable(f"HTTP {status}: check the credentials and the tenant header")
        if status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.TOO_MANY_REQUESTS:
            return Unavailable(f"HTTP {status}: give the URL that /api/v1/query is under, with no redirect")
        return Unavailable(f"HTTP {status}")


def _read_secret(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise Unavailable(f"{path}: {error.strerror}") from None


def _samples(result: Any) -> list[Sample]:
    if not isinstance(result, list):
        raise Unavailable(_NOT_PROMETHEUS)
    if len(result) == 2 and isinstance(result[0], int | float):
        try:
            return [Sample({}, float(result[1]))]
        except ValueError:
            raise QueryRefused("it gives text, not a number") from None
    if result and "values" in result[0]:
        raise QueryRefused("it gives a range of values, not one for each series")
    samples = [Sample(each["metric"], float(each["value"][1])) for each in result]
    for labels, _ in samples:
        if not isinstance(labels, dict) or set(map(type, labels.values())) - {str}:
            raise Unavailable(_NOT_PROMETHEUS)
    return samples
