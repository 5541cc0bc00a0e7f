"""What ``lldpctl`` prints as ``json``, ``json0`` and ``keyvalue``, as one list of neighbours."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from leafwise.api.base import Json
from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.documents import check_size
from leafwise.discovery.sources import InputFile

SIGNATURE = re.compile(
    r'"(lldp|local-chassis)"\s{0,8}:|^[ \t]{0,40}(lldp|local-chassis)\.\S{1,200}=',
    re.IGNORECASE | re.MULTILINE,
)

_DOCUMENT_START = re.compile(r'\{\s*"(lldp|local-chassis)')
_KEY_VALUE = re.compile(r"lldp\.([^=]{1,64}?)\.(via|(?:chassis|port)\.[^=]+)=(.*)", re.IGNORECASE)
_OWN_NAME = re.compile(r"local-chassis\.chassis\.name=(.*)", re.IGNORECASE)
_ID_TYPES = ("mac", "ifname", "local", "ifalias", "ip", "unhandled")
_SPEED = re.compile(r"([0-9]{1,6})(G?)(?:ig)?base", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Neighbour:
    interface: str
    """The port that heard it."""
    protocol: str
    chassis_id: str
    name: str
    description: str
    capabilities: frozenset[str]
    """Those that are enabled, in lower case."""
    port_id: str
    port_id_type: str
    port_description: str
    gbps: float | None

    @property
    def port_name(self) -> str:
        """lldpd on a host sends the MAC address as its port's ID, and the name as its description."""
        return self.port_description if self.port_id_type == "mac" else self.port_id


class Capture(NamedTuple):
    own_name: str
    """Empty unless the output of ``lldpcli show chassis`` is there too."""
    neighbours: list[Neighbour]


def parse(source: InputFile) -> Capture:
    capture = _from_json(source) if _DOCUMENT_START.search(source.text) else _from_key_values(source)
    for each in capture.neighbours:
        if not (
            each.interface and (each.chassis_id or each.name) and (each.port_id or each.port_description)
        ):
            raise DiscoveryError(
                f"{source.name} is truncated or damaged: the neighbour on {each.interface[:64]!r} "
                "has no chassis or no port"
            )
    return capture


def _joined(source: InputFile, cause: str) -> DiscoveryError:
    return DiscoveryError(
        f"{source.name} holds several machines' captures, as {cause}: give one file for each, as HOST.json"
    )


def _one_name(source: InputFile, known: str, name: str) -> str:
    if known and known != name:
        raise _joined(source, f"it names {known[:64]!r} and {name[:64]!r}")
    return name


def _from_key_values(source: InputFile) -> Capture:
    own_name = ""
    records: list[tuple[str, dict[str, str]]] = []
    latest: dict[str, dict[str, str]] = {}
    for number, line in source.lines():
        if match := _KEY_VALUE.match(line):
            interface, key = match[1], match[2].lower()
            if key == "via" or interface not in latest:
                # lldpctl lists an interface's neighbours together.
                if interface in latest and interface != records[-1][0]:
                    raise _joined(source, f"line {number} begins {interface!r} again")
                latest[interface] = {}
                records.append((interface, latest[interface]))
            latest[interface].setdefault(key, match[3])
        elif match := _OWN_NAME.match(line):
            own_name = _one_name(source, own_name, match[1])
        elif line.lower().startswith("lldp.") and "=" not in line:
            raise DiscoveryError(f"{source.name} is truncated or damaged: line {number} has no value")
    if not (records or own_name):
        raise DiscoveryError(f"{source.name} is truncated, or is not what `lldpctl -f json` prints")
    return Capture(own_name, [_neighbour(interface, fields) for interface, fields in records])


def _neighbour(interface: str, fields: dict[str, str]) -> Neighbour:
    """From the keys of the keyvalue format."""
    port_type = next((kind for kind in _ID_TYPES if f"port.{kind}" in fields), "")
    speed = _SPEED.match(fields.get("port.auto-negotiation.current", ""))
    enabled = (key for key, value in fields.items() if key.endswith(".enabled") and value.lower() == "on")
    return Neighbour(
        interface=interface,
        protocol=fields.get("via", "LLDP").strip().upper(),
        chassis_id=next(filter(None, (fields.get(f"chassis.{kind}") for kind in _ID_TYPES)), "").lower(),
        name=" ".join(fields.get("chassis.name", "").split()),
        description=fields.get("chassis.descr", ""),
        capabilities=frozenset(key.split(".")[1] for key in enabled if key.startswith("chassis.")),
        port_id=fields.get(f"port.{port_type}", ""),
        port_id_type=port_type,
        port_description=fields.get("port.descr", ""),
        gbps=int(speed[1]) / (1 if speed[2] else 1000) if speed else None,
    )


def _from_json(source: InputFile) -> Capture:
    own_name = ""
    neighbours = []
    first_in: dict[str, int] = {}
    for index, document in enumerate(_documents(source)):
        for holder in (document, _child(document, "lldp_loc_chassis")):  # SONiC's wrapper.
            for name, _ in _named(_child(holder, "local-chassis").get("chassis")):
                own_name = _one_name(source, own_name, name)
        for name, interface in _named(_child(document, "lldp").get("interface")):
            if first_in.setdefault(name, index) != index:
                raise _joined(source, f"two of them list {name[:64]!r}")
            neighbours.append(_neighbour(name, _flattened(interface)))
    return Capture(own_name, neighbours)


def _documents(source: InputFile) -> Iterator[Json]:
    """There may be a shell prompt around them."""
    check_size(source)
    end = 0
    while start := _DOCUMENT_START.search(source.text, end):
        try:
            document, end = json.JSONDecoder(strict=False).raw_decode(source.text, start.start())
        except json.JSONDecodeError as error:
            cause = f"line {error.lineno}: {error.msg.removesuffix(' at')}"
            raise DiscoveryError(f"{source.name} is truncated or damaged JSON: {cause}") from None
        except (RecursionError, ValueError):
            raise DiscoveryError(f"{source.name} is JSON, but not what lldpctl prints") from None
        yield document


def _flattened(interface: Json) -> dict[str, str]:
    name, chassis = next(_named(interface.get("chassis")), ("", {}))
    port = _child(interface, "port")
    fields = {"via": _text(interface.get("via")) or "LLDP", "chassis.name": name}
    for prefix, part in (("chassis", chassis), ("port", port)):
        identity = _child(part, "id")
        fields[f"{prefix}.{_text(identity.get('type'))}"] = _text(identity)
        fields[f"{prefix}.descr"] = _text(part.get("descr"))
    for capability in _objects(chassis.get("capability")):
        state = "on" if capability.get("enabled") is True else "off"
        fields[f"chassis.{_text(capability.get('type')).lower()}.enabled"] = state
    fields["port.auto-negotiation.current"] = _text(_child(port, "auto-negotiation").get("current"))
    return fields


def _objects(value: object) -> list[Json]:
    """``json`` has a list only where there are several; ``json0`` always has one."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _child(parent: Json, key: str) -> Json:
    return next(iter(_objects(parent.get(key))), {})


def _named(value: object) -> Iterator[tuple[str, Json]]:
    """``json`` makes the name a key, where there is one; ``json0`` makes it a field."""
    for each in _objects(value):
        if each.keys() & {"id", "via"}:
            yield _text(each.get("name")), each
        else:
            yield from ((name, body) for name, body in each.items() if isinstance(body, dict))


def _text(value: object) -> str:
    if holders := _objects(value):
        value = holders[0].get("value")
    return str(value) if isinstance(value, str | int) else ""
