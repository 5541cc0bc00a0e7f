"""Which of a host's ports are on the fabric that is meant."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from leafwise.discovery.cables import CableSurvey, DiscoveryError, HostCable
from leafwise.discovery.rails import position
from leafwise.fabric.groups import leaf_groups
from leafwise.fabric.names import natural_key

# Some host always has its management cable out.
_NEARLY_ALL = 0.75


def select_ports(survey: CableSurvey, patterns: Sequence[str] = ()) -> CableSurvey:
    """The devices that match, or with no patterns all but those on a management or storage switch."""
    return _matching(survey, patterns) if patterns else _without_common_switches(survey)


def _matching(survey: CableSurvey, patterns: Sequence[str]) -> CableSurvey:
    devices = {cable.device for cable in survey.host_cables}
    chosen = {device for device in devices if any(fnmatchcase(device, pattern) for pattern in patterns)}
    # `mlx5_0` also means the hosts that call it `HCA-1`.
    positions = {position(name) for name in (*chosen, *patterns)}
    chosen = {device for device in devices if position(device) in positions}
    if devices and not chosen:
        there = ", ".join(sorted(filter(None, devices), key=natural_key)[:16]) or "no device names"
        raise DiscoveryError(f"no device matches {', '.join(patterns)}; the hosts have {there}")
    return _only(survey, lambda cable: cable.device in chosen)


def _only(survey: CableSurvey, keep: Callable[[HostCable], bool]) -> CableSurvey:
    return replace(survey, cables=tuple(c for c in survey.cables if not isinstance(c, HostCable) or keep(c)))


def _without_common_switches(survey: CableSurvey) -> CableSurvey:
    """Such a switch is in every footprint, so one inference pod would fence the whole cluster."""
    switches_of: dict[str, set[str]] = defaultdict(set)
    for cable in survey.host_cables:
        switches_of[cable.host.lower()].add(cable.switch)
    reach = Counter(switch for switches in switches_of.values() for switch in switches)
    common: set[str] = set()
    for least in sorted({hosts for hosts in reach.values() if hosts >= _NEARLY_ALL * len(switches_of)}):
        candidates = {switch for switch, hosts in reach.items() if hosts >= least}
        if _joins_groups(candidates, switches_of):
            common = candidates
            break
    if not common:
        return survey
    devices = sorted(
        {c.device for c in survey.host_cables if c.switch in common and c.device}, key=natural_key
    )
    ports = f"the ports ({', '.join(devices[:5])})" if devices else "the ports"
    lost = sum(switches <= common for switches in switches_of.values())
    warning = (
        f"left out {ports} on {', '.join(sorted(common)[:5])}, which would join the leaf groups into one, "
        "as a management or storage switch does" + f", and {lost} host(s) with no other port" * bool(lost)
    )
    kept = _only(survey, lambda cable: cable.switch not in common)
    return replace(kept, warnings=(*survey.warnings, f"{warning}; name the devices to choose otherwise"))


def _joins_groups(common: set[str], switches_of: Mapping[str, set[str]]) -> bool:
    """Whether each of these switches serves several of the groups that the other ports form."""
    rest = {host: sorted(own - common) for host, own in switches_of.items() if own - common}
    if 2 * len(rest) < len(switches_of):
        return False
    width = max(map(len, rest.values()))
    cablings = {host: (*own, *[""] * (width - len(own))) for host, own in rest.items()}
    groups = leaf_groups(Counter(cablings.values()))
    sizes = Counter(groups[cabling] for cabling in cablings.values())
    for switch in common:
        served = Counter(groups[cablings[host]] for host in rest if switch in switches_of[host])
        joined = sorted(sizes[group] for group, hosts in served.items() if 2 * hosts >= sizes[group])
        # One host apart from many is a stray cable, not a second group.
        if len(joined) < 2 or (len(joined) == 2 and joined[0] == 1 and joined[1] > 2):
            return False
    return True
