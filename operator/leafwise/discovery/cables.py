"""What every reader gives: a list of cables, with nothing yet inferred from them."""

from dataclasses import dataclass

from leafwise.api.fabric import Finding, Transport


class DiscoveryError(ValueError):
    """Input that cannot become a Fabric. The message names the place and the cause, for a person."""


@dataclass(frozen=True, slots=True)
class HostCable:
    host: str
    device: str
    """The host's name for the port, such as ``mlx5_0``; "" where the source gives none."""
    switch: str
    gbps: float | None = None
    lanes: int | None = None


@dataclass(frozen=True, slots=True)
class SwitchCable:
    """Listed once, in either direction: which end is the upper one is inferred later."""

    switch: str
    peer: str
    gbps: float | None = None
    lanes: int | None = None


@dataclass(frozen=True, slots=True)
class Uplink:
    """From a source that says which switch is above which."""

    switch: str
    parent: str


Cable = HostCable | SwitchCable | Uplink


@dataclass(frozen=True, kw_only=True)
class CableSurvey:
    cables: tuple[Cable, ...]
    transport: Transport | None = None
    warnings: tuple[str, ...] = ()
    """What the reader left out, and why."""
    findings: tuple[Finding, ...] = ()
    """Mistakes that the file shows and the cables no longer do."""

    @property
    def host_cables(self) -> list[HostCable]:
        return [cable for cable in self.cables if isinstance(cable, HostCable)]
