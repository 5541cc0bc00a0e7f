"""One gang on a small random cluster, against trying every placement. No code is shared with the planner."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby, product

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from leafwise.api.network import Role
from leafwise.api.partition import Lane
from leafwise.api.training import Level
from leafwise.placement.demands import Gang
from leafwise.placement.snapshot.wiring import NetworkUse
from tests.placement.builders import BULK, LATENCY, Row, cables, fabric, gang, nvlink, runs, stranger

GPUS = 8


@dataclass
class Case:
    drawing: str
    recabled: dict[str, str]
    clique: dict[str, str]
    used: dict[str, int]
    opponents: list[str]
    """Nodes with a pod of the other class."""
    their_use: NetworkUse
    job: Gang

    def __post_init__(self):
        self.graph = fabric(self.drawing, self.recabled)
        self.at = self.graph.attachments

    def planned(self):
        other = LATENCY if self.job.traffic_class is BULK else BULK
        domains = [
            " ".join(name for name in self.clique if self.clique[name] == clique)
            for clique in sorted(set(self.clique.values()))
        ]
        things = [nvlink(*domains), *(stranger(name, gpus) for name, gpus in self.used.items()), self.job]
        things += [
            runs(f"on-{name}", name, 0, traffic_class=other, use=self.their_use) for name in self.opponents
        ]
        return Row("", [self.graph], things).plan()

    def leaves(self, name, use):
        return [self.at[name].leaves[rail] for rail in use.rails or (0, 1)]

    def capacity(self, name, use):
        leaves, lanes = self.leaves(name, use), (use.lane, self.their_use.lane)
        fenced = {leaf for other in self.opponents for leaf in self.leaves(other, self.their_use) if leaf}
        if (fenced & set(leaves) and not all(lanes)) or (use.rails and "" in leaves):
            return 0
        return (GPUS - self.used[name]) // self.job.main.requirements.accelerators

    def within(self, level, name):
        at = self.at[name]
        return {Level.LEAF: at.group, Level.SPINE: at.spine, Level.NVLINK_DOMAIN: self.clique.get(name)}[
            level
        ]

    def bin(self, name):
        return self.at[name].group, self.within(self.job.segment_level, name)

    def keeps_required(self, nodes):
        domains = {self.within(self.job.required, name) for name in nodes} if self.job.required else {""}
        return len(domains) == 1 and None not in domains

    def spread(self, nodes):
        return len({self.at[name].group for name in nodes}), len({self.at[name].spine for name in nodes})

    def best_spread(self, use):
        """Tries every count of pods in every set of nodes that no rule tells apart."""
        alike = {}
        for name in self.at:
            if self.bin(name)[1] is not None:
                alike.setdefault((self.at[name].group, self.clique.get(name)), []).append(name)
        size, segment = self.job.size, min(self.job.segment_size, self.job.size)
        spreads = []
        for counts in product(
            *(range(min(sum(self.capacity(name, use) for name in each), size) + 1) for each in alike.values())
        ):
            if sum(counts) == size:
                nodes = [each[0] for each, n in zip(alike.values(), counts, strict=True) for _ in range(n)]
                odd_bins = sum(bool(pods % segment) for pods in Counter(map(self.bin, nodes)).values())
                if odd_bins <= 1 and self.keeps_required(nodes):
                    spreads.append(self.spread(nodes))
        return min(spreads, default=None)


@st.composite
def cases(draw):
    sizes = draw(st.lists(st.integers(1, 5), min_size=2, max_size=6))
    drawing = " ".join(
        draw(st.sampled_from(["", "| "])) + letter * size
        for letter, size in zip("abcdef", sizes, strict=False)
    )
    hosts = list(cables(drawing))
    host = st.sampled_from(hosts)
    faults = draw(st.dictionaries(host, st.sampled_from(["-", "a-r1", "b-r1"]), max_size=2))
    has_nvlink = len(sizes) <= 4 and draw(st.booleans())
    clique = {name: draw(st.sampled_from(["", "1", "1", "2", "2"])) for name in hosts if has_nvlink}
    levels = [Level.LEAF, Level.NVLINK_DOMAIN] if has_nvlink else [Level.LEAF]
    ours, theirs = draw(st.sampled_from([(BULK, LATENCY), (BULK, LATENCY), (LATENCY, BULK)]))

    def use(traffic_class):
        lane = draw(st.sampled_from([None, None, None, Lane(traffic_class)]))
        return NetworkUse((Role.COMPUTE,), draw(st.sampled_from([(), (), (0,), (1,)])), lane=lane)

    job = gang(
        "job",
        draw(st.integers(1, min(len(hosts), 12))),
        draw(st.sampled_from([8, 8, 8, 4])),
        traffic_class=ours,
        use=use(ours),
        required=draw(st.sampled_from([None, None, None, None, Level.SPINE, *levels])),
        segment_size=draw(st.integers(1, 4)),
        segment_level=draw(st.sampled_from(levels)),
    )
    if ours is BULK and not job.use.rails and draw(st.booleans()):
        job = replace(job, use=job.use.narrowed_to((0,)), every_rail=job.use)
    return Case(
        drawing,
        {name: f"{name[0]}-r0 {leaf}" for name, leaf in faults.items()},
        {name: name[0] + number for name, number in clique.items() if number},
        {name: draw(st.sampled_from([0, 0, 0, 0, 0, 3, 8])) for name in hosts},
        draw(st.lists(host, max_size=1)),
        use(theirs),
        job,
    )


def check(case):
    job, answer = case.job, case.planned()
    use = job.every_rail if job.every_rail and case.best_spread(job.every_rail) else job.use
    best = case.best_spread(use)
    if best is None:
        assert not answer.starts
        assert answer.pending["job"].message.startswith("Needs room for")
        return
    nodes = answer.starts["job"]
    assert len(nodes) == job.size
    assert answer.footprints.get("job", job.use) == use
    assert all(pods <= case.capacity(name, use) for name, pods in Counter(nodes).items())
    assert case.keeps_required(nodes)
    for first in range(0, job.size, job.segment_size):
        (only,) = set(map(case.bin, nodes[first : first + job.segment_size]))
        assert None not in only
    assert case.spread(nodes) == best
    for place in (str, lambda name: case.at[name].group, lambda name: case.at[name].spine):
        assert len(list(groupby(nodes, place))) == len(set(map(place, nodes))), "ranks are interleaved"


@pytest.mark.parametrize("examples", [100, pytest.param(800, marks=pytest.mark.slow)])
def test_the_planner_finds_the_best_placement_there_is(examples):
    seeded = settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    seeded(given(cases())(check))()
