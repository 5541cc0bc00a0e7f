"""Which hosts can be compared.

Login nodes, storage servers and subnet managers have fewer or slower ports by design. Nothing in a dump says
so but their names.
"""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from leafwise.fabric.graph import Attachment
from leafwise.fabric.names import without_domain


class Kinds(NamedTuple):
    of: dict[str, str]
    """Each host's name without its numbers. Where names are random, all are of one kind."""
    regular: set[str]
    """The hosts of a kind that has most of the fabric's rails."""


def host_kinds(hosts: Collection[Attachment]) -> Kinds:
    kinds = {each.host: re.sub(r"[0-9]+", "", without_domain(each.host.lower())) for each in hosts}
    if 2 * len(set(kinds.values())) > len(kinds) + 2:
        kinds = dict.fromkeys(kinds, "")
    rails = len(rails_of_most(hosts))
    full = {kinds[each.host] for each in hosts if 2 * sum(map(bool, each.leaves)) > rails}
    return Kinds(kinds, {host for host, kind in kinds.items() if kind in full})


def rails_of_most(hosts: Collection[Attachment]) -> set[int]:
    cabled = Counter(rail for each in hosts for rail, leaf in enumerate(each.leaves) if leaf)
    return {rail for rail, count in cabled.items() if 2 * count >= len(hosts)}
