"""Jobs that share links.

Collectives are taken to coincide, which is the worst case. A job advances at the pace of its slowest link,
and a full link is split max-min fairly between the NICs that send over it. Only links that are asked for more
than they have are solved, and only when a job has come or gone on one of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from leafwise.traffic.model import JobTraffic, TrafficModel

Link = str | tuple[str, int]
"""An uplink, or a node and a rail."""

_ROUNDING = 1 + 1e-9


class Contention:
    def __init__(self, model: TrafficModel, *, shared_nodes: bool = True) -> None:
        """Without `shared_nodes` no two jobs may be on one node, which spares tracking every NIC."""
        self.model = model
        self.jobs: dict[str, JobTraffic] = {}
        self._shared_nodes = shared_nodes
        self._users: dict[Link, dict[str, float]] = defaultdict(dict)
        """By link and job, its bytes there for each byte through its busiest NIC."""
        self._solo_rate: dict[str, float] = {}
        self._overloaded: dict[Link, float] = {}
        self._touched: set[Link] = set()
        self._slowed: dict[str, float] = {}
        self._leaf_load: dict[str, dict[str, float]] = defaultdict(dict)
        self._group_load: dict[str, dict[str, float]] = defaultdict(dict)
        self._touched_leaves: set[str] = set()

    def add(self, job: str, traffic: JobTraffic) -> None:
        self.remove(job)
        self.jobs[job] = traffic
        if not traffic.busiest_nic_bytes:
            return
        self._solo_rate[job] = traffic.busiest_nic_bytes / traffic.transfer_seconds
        for link, size in self._links_of(traffic):
            self._users[link][job] = size / traffic.busiest_nic_bytes
            self._touched.add(link)
        for leaf, share in self.uplink_shares(job).items():
            self._leaf_load[leaf][job] = share
            self._touched_leaves.add(leaf)

    def remove(self, job: str) -> None:
        traffic = self.jobs.pop(job, None)
        if traffic is None or self._solo_rate.pop(job, None) is None:
            return
        for link, _ in self._links_of(traffic):
            del self._users[link][job]
            self._touched.add(link)
        for leaf in traffic.uplink_bytes.keys() & self._leaf_load.keys():
            del self._leaf_load[leaf][job]
            self._touched_leaves.add(leaf)

    def slowed(self) -> Mapping[str, float]:
        """The collective's seconds, for those jobs only that others slow down."""
        changed = False
        for link in self._touched:
            changed |= self._overloaded.pop(link, None) is not None
            users = self._users[link]
            if len(users) > 1:
                capacity = self._capacity(link, users)
                if sum(self._solo_rate[job] * weight for job, weight in users.items()) > capacity * _ROUNDING:
                    self._overloaded[link], changed = capacity, True
        self._touched.clear()
        if changed:
            self._slowed = {
                job: self.jobs[job].latency.added_to(self.jobs[job].busiest_nic_bytes / rate)
                for job, rate in self._fair_rates().items()
                if rate * _ROUNDING < self._solo_rate[job]
            }
        return self._slowed

    def collective_seconds(self, job: str) -> float:
        return self.slowed().get(job) or self.jobs[job].collective_seconds

    def step_seconds(self, job: str) -> float:
        return self.jobs[job].workload.compute_seconds + self.collective_seconds(job)

    def uplink_shares(self, job: str) -> dict[str, float]:
        """By leaf, the part of its uplinks' capacity that the job asks for, averaged over a step."""
        return self.model.uplink_shares(self.jobs[job])

    def uplink_load(self) -> dict[str, float]:
        """By FABRIC/GROUP, all jobs' shares of its busiest leaf. Above 1, they ask for more than there is."""
        for leaf in self._touched_leaves:
            load = sum(self._leaf_load[leaf].values())
            for group in self.model.groups_of[leaf]:
                self._group_load[group][leaf] = load
        self._touched_leaves.clear()
        return {group: load for group, leaves in self._group_load.items() if (load := max(leaves.values()))}

    def _links_of(self, traffic: JobTraffic) -> Iterator[tuple[Link, float]]:
        for name in self.model.links.can_limit.intersection(traffic.uplink_bytes):
            yield name, traffic.uplink_bytes[name]
        for node, rails in traffic.nic_bytes.items() if self._shared_nodes else ():
            yield from (((node, rail), size) for rail, size in enumerate(rails) if size)

    def _capacity(self, link: Link, users: Mapping[str, float]) -> float:
        links = self.model.links
        if not isinstance(link, str):
            return links.port_rate
        if not links.hashes:
            return links.capacity[link]
        return links.usable(link, sum(self.jobs[job].uplink_flows[link] for job in users))

    def _fair_rates(self) -> dict[str, float]:
        # Rails that the same jobs load alike are one constraint: that of the narrowest.
        narrowest: dict[tuple[tuple[str, float], ...], float] = {}
        for link, capacity in self._overloaded.items():
            users = tuple(self._users[link].items())
            narrowest[users] = min(capacity, narrowest.get(users, capacity))
        return max_min([(capacity, dict(users)) for users, capacity in narrowest.items()], self._solo_rate)


def max_min(links: list[tuple[float, dict[str, float]]], ceilings: Mapping[str, float]) -> dict[str, float]:
    """Raises all rates together, and stops each at its ceiling or when one of its links is full.

    A link is its capacity and what each job puts on it for each unit of its rate.
    """
    room = [capacity for capacity, _ in links]
    rising = [dict(users) for _, users in links]
    levels = {index: room[index] / sum(users.values()) for index, users in enumerate(rising)}
    links_of: dict[str, list[int]] = defaultdict(list)
    for index, users in enumerate(rising):
        for job in users:
            links_of[job].append(index)
    by_ceiling = sorted(links_of, key=ceilings.__getitem__, reverse=True)
    rates: dict[str, float] = {}
    while levels:
        while by_ceiling[-1] in rates:
            by_ceiling.pop()
        fullest = min(levels, key=levels.__getitem__)
        level, stopped = levels[fullest], list(rising[fullest])
        if ceilings[by_ceiling[-1]] <= level:
            level, stopped = ceilings[by_ceiling[-1]], [by_ceiling[-1]]
        for job in stopped:
            rates[job] = level
            for index in links_of[job]:
                room[index] -= rising[index].pop(job) * level
                if rising[index]:
                    levels[index] = max(level, room[index] / sum(rising[index].values()))
                else:
                    del levels[index]
    return rates
