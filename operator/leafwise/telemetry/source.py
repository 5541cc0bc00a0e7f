"""Where the metrics are and how to ask for them. It imports no client, so that `--help` stays quick."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_WINDOW_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Source:
    url: str
    """Without credentials."""
    token_file: Path | None = None
    username: str | None = None
    password: str | Path = field(default="", repr=False)
    ca_file: Path | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    labels: Mapping[str, str] = field(default_factory=dict)
    """What picks this cluster's series out of a store that has several clusters'."""
    queries: Mapping[str, str] = field(default_factory=dict)
    """By signal, in place of the built-in ones."""
    window: int = DEFAULT_WINDOW_SECONDS
    """The seconds that every rate and mean is taken over. All other periods follow from it."""

    @property
    def interval(self) -> float:
        return self.window / 10

    @property
    def timeout(self) -> float:
        return min(max(self.interval, 3), 20)
