"""How many pods are sure to get their devices on a node.

kube-scheduler allocates for one pod at a time, in an order that nobody controls, and may give each any free
devices that suit it. So a pod that takes any GPU can take the only one that suits another. Pods count as
fitting only if each would still be served after all the others had chosen as badly for it as they can. That
is exact where the waiting pods are alike or want different devices, and errs on the safe side otherwise.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from itertools import combinations
from operator import or_

from leafwise.placement.fit.devices import Ask, Chooser, Option, Part, Wants

UNLIMITED = 1 << 20

Options = tuple[Option, ...]


@lru_cache(maxsize=8192)
def device_slots(wants: Wants, taken: int, waiting: tuple[Wants, ...]) -> int:
    """How many pods with these wants fit beside the allocated devices and the pods that have none yet."""
    if not (wants.options and all(options for _, options in wants.shared)):
        return 0
    shared = {name: options for each in waiting for name, options in each.shared}
    pending = Counter(each.options for each in waiting) + Counter(shared.values())
    new = [options for name, options in wants.shared if name not in shared]
    pending.update(new)
    coming = [*new, wants.options]
    at_stake = {*coming, *(each for each in pending if any(_threatens(other, each) for other in coming))}
    slots = 0
    while True:
        pending[wants.options] += 1
        if not all(_is_served(each, ~taken, pending) for each in at_stake):
            return slots
        if () in wants.options:
            return UNLIMITED
        slots += 1


def reach(options: Iterable[Option]) -> int:
    """Every device that these could be given."""
    return reduce(or_, (ask.mask for option in options for part in option for ask in part.asks), 0)


def _threatens(coming: Options, waiting: Options) -> bool:
    """Leafwise's own choice goes round the devices that it has chosen before."""
    parts = [part for option in coming for part in option]
    return any(
        reach([(part,)]) & reach([(other,)])
        for option in waiting
        for other in option
        for part in parts
        if (part.chooser, other.chooser) != (Chooser.LEAFWISE, Chooser.NOBODY)
    )


def _is_served(options: Options, free: int, pending: Mapping[Options, int]) -> bool:
    """Whether one of the pending pods is served even if it comes last."""
    rivals = Counter[Part]()
    for each, pods in pending.items():
        most = reduce(or_, map(_copies, each), Counter[Part]())
        for part, copies in most.items():
            rivals[part] += copies * (pods - (each == options))
    return any(
        all(_is_met(part, free, rivals + _copies(option)) for part in _copies(option)) for option in options
    )


def _copies(option: Option) -> Counter[Part]:
    copies = Counter[Part]()
    for part in option:
        copies[part._replace(copies=1)] += part.copies
    return copies


def _is_met(part: Part, free: int, wanted: Mapping[Part, int]) -> bool:
    """Whether every copy of a part is met. `wanted` has the copies of all parts, this one among them."""
    own = reach([(part,)])
    rivals = Counter[int]()
    for other, copies in wanted.items():
        if other != part and reach([(other,)]) & own:
            if (part.chooser, other.chooser) == (Chooser.LEAFWISE, Chooser.SCHEDULER):
                return False  # Whichever devices Leafwise names, kube-scheduler may give to the other pod.
            for mask, number in other.asks:
                rivals[mask] += number * copies
    for mask, number in list(rivals.items()):
        if (mask & free).bit_count() <= number:
            free &= ~mask
            del rivals[mask]

    def lost(mask: int) -> int:
        return sum(min(number, (other & mask & free).bit_count()) for other, number in rivals.items())

    bounds, earlier = _bounds(part.asks), wanted[part] - 1
    if not part.groups:
        return all(
            (mask & free).bit_count() - lost(mask) - earlier * _most_taken(part.asks, mask) >= number
            for mask, number in bounds
        )
    # Each device that goes to a rival spoils one copy at most.
    room = sum(min((m & free & group).bit_count() // n for m, n in bounds) for group in part.groups)
    each = 1 if len(bounds) == len(part.asks) else sum(ask.number for ask in part.asks)
    return room - lost(own) - earlier * each >= 1


def _most_taken(asks: Iterable[Ask], mask: int) -> int:
    return sum(min(ask.number, (ask.mask & mask).bit_count()) for ask in asks)


@lru_cache(maxsize=1024)
def _bounds(asks: tuple[Ask, ...]) -> tuple[Ask, ...]:
    """Hall's conditions: the asks can all be met if, and only if, each of these masks has enough free."""
    overlapping = [a for i, a in enumerate(asks) if any(a.mask & b.mask for b in asks[:i] + asks[i + 1 :])]
    subsets = (each for size in range(2, len(overlapping) + 1) for each in combinations(overlapping, size))
    unions = (Ask(reduce(or_, (a.mask for a in each)), sum(a.number for a in each)) for each in subsets)
    return (*asks, *unions)
