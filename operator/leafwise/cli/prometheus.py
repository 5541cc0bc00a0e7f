"""The options of every command that reads Prometheus. No message here repeats what may be a credential."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, unquote, urlsplit

import click

from leafwise.telemetry.overrides import OverrideError, read_overrides
from leafwise.telemetry.source import DEFAULT_WINDOW_SECONDS, Source

if TYPE_CHECKING:
    from leafwise.telemetry.prometheus import Prometheus

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS: dict[str, dict[str, Any]] = {
    "url": {"metavar": "URL", "help": "Prometheus, or Thanos or Mimir: what /api/v1/query is under."},
    "token-file": {"type": _FILE, "help": "A bearer token."},
    "username": {"metavar": "NAME", "help": "For basic authentication."},
    "password-file": {"type": _FILE, "help": "For basic authentication."},
    "ca-file": {"type": _FILE, "help": "The CA that signed its certificate."},
    "header": {"metavar": "NAME=VALUE", "multiple": True, "help": "Such as X-Scope-OrgID=gpu. Repeatable."},
    "label": {
        "metavar": "NAME=VALUE",
        "multiple": True,
        "help": "Read only series that have it. Repeatable.",
    },
    "queries": {"type": _FILE, "help": "YAML that gives signals other queries."},
    "window": {
        "type": click.IntRange(5, 3600),
        "metavar": "SECONDS",
        "help": f"The span of each rate: four scrapes or more. [default: {DEFAULT_WINDOW_SECONDS}]",
    },
}


def prometheus_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes them on as one argument, `source`, which is None without a URL."""

    @wraps(command)
    def with_source(**arguments: Any) -> None:
        given = {name: arguments.pop(f"prometheus_{name.replace('-', '_')}") for name in _OPTIONS}
        command(source=_source(given), **arguments)

    for name, settings in reversed(_OPTIONS.items()):
        click.option(f"--prometheus-{name}", **settings)(with_source)
    return with_source


@contextmanager
def reading(source: Source | None) -> Iterator["Prometheus"]:
    """Turns an outage in its body into one line on standard error."""
    from leafwise.telemetry.prometheus import Prometheus, Unavailable

    if source is None:
        raise click.UsageError("Missing option '--prometheus-url'.")
    try:
        yield Prometheus(source)
    except Unavailable as error:
        raise click.ClickException(f"Prometheus cannot be read: {error}") from None


def _source(given: dict[str, Any]) -> Source | None:
    if not given["url"]:
        if stray := next((name for name, value in given.items() if value), None):
            raise click.UsageError(f"--prometheus-{stray} needs --prometheus-url")
        return None
    url = _url(given["url"])
    username = given["username"] or (None if url.username is None else unquote(url.username))
    if given["token-file"] and username is not None:
        raise click.UsageError("give Prometheus a token or a username, not both")
    if given["password-file"] and username is None:
        raise click.UsageError("--prometheus-password-file needs --prometheus-username")
    try:
        queries = read_overrides(given["queries"]) if given["queries"] else {}
    except OverrideError as error:
        raise click.ClickException(str(error)) from None
    return Source(
        url=f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}",
        token_file=given["token-file"],
        username=username,
        password=given["password-file"] or unquote(url.password or ""),
        ca_file=given["ca-file"],
        headers=_pairs(given, "header", r"([A-Za-z0-9_-]+)=([!-~][ -~]*)"),
        labels=_pairs(given, "label", r"(?s)([A-Za-z_][A-Za-z0-9_]*)=(.*)"),
        queries=queries,
        window=given["window"] or DEFAULT_WINDOW_SECONDS,
    )


def _url(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        # An @ in the path is a password with an unescaped slash.
        plain = not (url.query or url.fragment or "@" in url.path or " " in text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
            return url
    except ValueError:
        pass
    raise click.UsageError("--prometheus-url must look like http://HOST:PORT or https://HOST/PATH")


def _pairs(given: dict[str, Any], option: str, pattern: str) -> dict[str, str]:
    matches = [re.fullmatch(pattern, text) for text in given[option]]
    if None in matches:
        raise click.UsageError(f"--prometheus-{option} number {matches.index(None) + 1} is not NAME=VALUE")
    return {match[1]: match[2] for match in matches if match}
