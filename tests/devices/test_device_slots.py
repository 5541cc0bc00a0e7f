"""The worst-case fit of claims, against a search of every order and every choice that kube-scheduler has."""

from functools import cache
from itertools import combinations, product

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from leafwise.placement.fit.device_slots import UNLIMITED, device_slots
from leafwise.placement.fit.devices import Ask, Chooser, Part, Wants

GPUS, NICS = 0x0F, 0xF0
ROOTS = (0x11, 0x22, 0x44, 0x88)


def wants(*parts):
    return Wants((tuple(parts),))


def any_of(mask, number=1):
    return Part((Ask(mask, number),))


PAIR = Part((Ask(GPUS, 1), Ask(NICS, 1)), ROOTS)
ALIGNED = PAIR._replace(chooser=Chooser.LEAFWISE)
CHOSEN = wants(*(any_of(bit)._replace(chooser=Chooser.NOBODY) for bit in (0x01, 0x10)))
SHARED = Wants(shared=(("team/model", ((any_of(GPUS, 3),),)),))


@pytest.mark.parametrize(
    ("asked", "taken", "waiting", "expected"),
    [
        pytest.param(wants(any_of(GPUS)), 0, (), 4, id="one each"),
        pytest.param(wants(any_of(GPUS, 3)), 0, (), 1, id="the rest is too few"),
        pytest.param(wants(any_of(GPUS)), 0x03, (), 2, id="two are allocated"),
        pytest.param(wants(any_of(GPUS)), 0, (wants(any_of(GPUS, 3)),), 1, id="another pod waits"),
        pytest.param(wants(any_of(GPUS)), 0, (wants(any_of(NICS, 4)),), 4, id="it waits for others"),
        pytest.param(wants(any_of(0x01)), 0, (wants(any_of(GPUS)),), 0, id="the other may take mine"),
        pytest.param(wants(any_of(GPUS)), 0, (wants(any_of(0x01)),), 0, id="I may take the other's"),
        pytest.param(wants(Part((Ask(0x01, 1), Ask(GPUS, 3)))), 0, (), 1, id="one pod's own requests agree"),
        pytest.param(wants(PAIR), 0, (), 4, id="pairs"),
        pytest.param(wants(PAIR), 0x21, (), 2, id="two pairs are broken"),
        pytest.param(wants(PAIR, PAIR), 0, (), 2, id="two pairs each"),
        pytest.param(wants(PAIR), 0, (wants(any_of(GPUS)), wants(any_of(NICS))), 2, id="two may be broken"),
        pytest.param(Wants(((any_of(GPUS, 4),), (any_of(GPUS, 2),))), 0x01, (), 1, id="an alternative"),
        pytest.param(Wants(()), 0, (), 0, id="no alternative"),
        pytest.param(SHARED, 0, (SHARED, SHARED), UNLIMITED, id="a shared claim counts once"),
        pytest.param(SHARED, 0x03, (), 0, id="a shared claim does not fit"),
        pytest.param(wants(any_of(GPUS)), 0, (SHARED, SHARED), 1, id="beside a shared claim"),
        pytest.param(wants(ALIGNED), 0, (CHOSEN,), 3, id="Leafwise goes round its own choice"),
        pytest.param(wants(ALIGNED), 0, (wants(any_of(GPUS)),), 0, id="but cannot foresee kube-scheduler's"),
    ],
)
def test_slots(asked, taken, waiting, expected):
    assert device_slots(asked, taken, waiting) == expected


def picks(part, free):
    """Every set of devices that one part could be given."""
    for group in part.groups or (-1,):
        bits = ([1 << n for n in range(8) if (ask.mask & free & group) >> n & 1] for ask in part.asks)
        for chosen in product(
            *(combinations(its, ask.number) for its, ask in zip(bits, part.asks, strict=True))
        ):
            flat = [bit for each in chosen for bit in each]
            if len(set(flat)) == len(flat):
                yield sum(flat)


@cache
def allocations(option, free):
    if not option:
        return {0}
    return {
        one | rest for one in set(picks(option[0], free)) for rest in allocations(option[1:], free & ~one)
    }


@cache
def always_served(pods, free):
    for index, pod in enumerate(pods):
        choices = next(filter(None, (allocations(option, free) for option in pod.options)), ())
        rest = pods[:index] + pods[index + 1 :]
        if not choices or not all(always_served(rest, free & ~each) for each in choices):
            return False
    return True


masks = st.sampled_from([GPUS, NICS, 0x01, 0x03, 0x06, 0x3C, 0xFF])
asks = st.lists(
    st.builds(Ask, masks, st.integers(1, 2)), min_size=1, max_size=2, unique_by=lambda ask: ask.mask
)
parts = st.builds(
    lambda *fields: Part(*fields), asks.map(tuple), st.sampled_from([(), (), ROOTS, (0x33, 0xCC)])
)
pods = st.builds(
    lambda options: Wants(options),
    st.lists(st.lists(parts, min_size=1, max_size=2).map(tuple), min_size=1, max_size=2).map(tuple),
)


@seed(1)
@settings(max_examples=400, deadline=None, database=None)
@given(pods, st.sampled_from([0, 0, 0x01, 0x12, 0x84]), st.lists(pods, max_size=2))
def test_what_is_admitted_is_served_in_any_order_with_any_choice(asked, taken, others):
    waiting = ()
    for each in others:
        waiting += (each,) * min(device_slots(each, taken, waiting), 1)
    slots = device_slots(asked, taken, waiting)
    assert always_served(tuple(sorted((*waiting, *[asked] * slots), key=repr)), ~taken)


@seed(2)
@settings(max_examples=100, deadline=None, database=None)
@given(st.integers(1, 2), st.integers(0, 2), st.sampled_from([(), ROOTS, (0x33, 0xCC)]), st.integers(0, 255))
def test_it_is_exact_for_alike_pods(gpus, nics, groups, taken):
    asked = wants(Part((Ask(GPUS, gpus), Ask(NICS, nics))[: 1 + bool(nics)], groups))
    slots = device_slots(asked, taken, ())
    assert always_served((asked,) * slots, ~taken) and not always_served((asked,) * (slots + 1), ~taken)
