"""One small fabric in each format that is not InfiniBand: n1 and n2 on a0 and a1, n3 and n4 on b0 and b1."""

import json
from typing import NamedTuple

LEAVES = {"n1": "a0 a1", "n2": "a0 a1", "n3": "b0 b1", "n4": "b0 b1"}
CABLES = [(host, f"eth{rail}", leaf) for host, own in LEAVES.items() for rail, leaf in enumerate(own.split())]

CABLE_LIST = "host,device,switch\n" + "".join(f"{','.join(cable)}\n" for cable in CABLES)
SLURM = """\
SwitchName=a0 Nodes=n[1-2]
SwitchName=a1 Nodes=n[1-2]
SwitchName=b0 Nodes=n[3-4]
SwitchName=b1 Nodes=n3,n4 LinkSpeed=100
SwitchName=top Switches=a[0-1],b[0-1]
"""


class Heard(NamedTuple):
    interface: str
    name: str
    port: str
    is_host: bool = False


def lldpctl(style: str, heard: list[Heard]) -> str:
    return _key_values(heard) if style == "keyvalue" else json.dumps(_document(style, heard), indent=2)


def _fields(each: Heard) -> tuple[dict[str, str], dict[str, str], str]:
    chassis = {"type": "mac", "value": each.name.encode().hex(":")}
    if each.is_host:
        return chassis, {"type": "mac", "value": (each.name + each.port).encode().hex(":")}, "Ubuntu Linux"
    return chassis, {"type": "ifname", "value": each.port}, "Cumulus Linux"


def _key_values(heard: list[Heard]) -> str:
    lines = []
    for each in heard:
        chassis, port, system = _fields(each)
        facts = ["via=LLDP", f"chassis.mac={chassis['value']}", f"chassis.name={each.name}"]
        facts += [
            f"chassis.descr={system}",
            f"port.{port['type']}={port['value']}",
            f"port.descr={each.port}",
        ]
        lines += [f"lldp.{each.interface}.{fact}\n" for fact in facts]
    return "".join(lines)


def _document(style: str, heard: list[Heard]) -> object:
    interfaces = []
    for each in heard:
        chassis, port, system = _fields(each)
        if style == "json":
            body = {
                "chassis": {each.name: {"id": chassis, "descr": system}},
                "port": {"id": port, "descr": each.port},
            }
            interfaces.append({each.interface: {"via": "LLDP", **body}})
        else:
            body = {
                "chassis": [{"id": [chassis], "name": [{"value": each.name}], "descr": [{"value": system}]}],
                "port": [{"id": [port], "descr": [{"value": each.port}]}],
            }
            interfaces.append({"name": each.interface, "via": "LLDP", **body})
    if style == "json":
        return {"lldp": {"interface": interfaces[0] if len(interfaces) == 1 else interfaces}}
    return {"lldp": [{"interface": interfaces}]}
