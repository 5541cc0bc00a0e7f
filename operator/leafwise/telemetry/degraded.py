"""From each window's faults to marks that do not flicker, and from marks to the nodes to avoid."""

from collections.abc import Collection, Mapping

from leafwise.placement.snapshot.wiring import Leaf
from leafwise.telemetry.faults import Fault, Link, worst_first

MOST_AVOIDED_SHARE = 0.25
LINGERING_SENSITIVITY = 2


class DegradedLinks:
    """A link is marked when two polls in a row find a fault, and cleared after `hold` seconds with no trace.

    Silence counts as no trace, so that an outage of Prometheus cannot keep nodes out of use.
    """

    def __init__(self, hold: float) -> None:
        self._hold = hold
        self._suspects: Collection[Link] | None = None
        self._last_seen: dict[Link, float] = {}
        self.marked: dict[Link, Fault] = {}
        """Each as it was first seen, so that what is said of it stays the same."""
        self.avoided: set[Link] = set()

    def observe(self, faults: Mapping[Link, Fault], traces: Collection[Link], now: float) -> None:
        for link, fault in faults.items():
            # The first poll is believed, so that a restart does not open the door to a sick node.
            confirmed = self._suspects is None or link in self._suspects or link in self.marked
            if confirmed and (link not in self.marked or self.marked[link].reason != fault.reason):
                self.marked[link] = fault
        self._suspects = faults.keys()
        for link in self.marked:
            if link in faults or link in traces:
                self._last_seen[link] = now
        for link in [link for link, seen in self._last_seen.items() if now - seen >= self._hold]:
            del self.marked[link], self._last_seen[link]

    def choose_nodes(self, nodes_under: Mapping[Leaf, Collection[str]]) -> dict[str, Fault]:
        """Up to the cap for each fabric: those avoided already, then nodes before leaves, the worst first."""
        members: dict[str, set[str]] = {link.fabric: set() for link in self.marked}
        for leaf, nodes in nodes_under.items():
            members.get(leaf.fabric, set()).update(nodes)
        faults = worst_first(self.marked.values())
        faults.sort(key=lambda fault: (fault.link not in self.avoided, not fault.link.node))
        chosen: dict[str, Fault] = {}
        taken: dict[str, set[str]] = {fabric: set() for fabric in members}
        self.avoided = set()
        for fault in faults:
            link = fault.link
            behind = {link.node} if link.node else set(nodes_under.get(Leaf(link.fabric, link.leaf), ()))
            cap = max(int(len(members[link.fabric]) * MOST_AVOIDED_SHARE), 1)
            if len(taken[link.fabric]) + len(behind - taken[link.fabric]) <= cap:
                taken[link.fabric] |= behind
                self.avoided.add(link)
                chosen |= dict.fromkeys(behind - chosen.keys(), fault)
        return chosen
