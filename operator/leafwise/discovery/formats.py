"""Picks the reader by what a file holds, never by its name."""

import re
from collections.abc import Sequence

from leafwise.discovery import ibnetdiscover
from leafwise.discovery.cables import DiscoveryError, Survey
from leafwise.discovery.sources import Source

_PORTS_FORMAT = re.compile(r"^(CA|SW) +[0-9]+ +[0-9]+ 0x[0-9a-f]{16} ", re.MULTILINE)


def read_cables(sources: Sequence[Source]) -> Survey:
    for source in sources:
        if ibnetdiscover.recognises(source):
            continue
        if _PORTS_FORMAT.search(source.text):
            raise DiscoveryError(f"{source.name} is from `ibnetdiscover -p`; run it again without -p")
        first_line = source.text.strip().partition("\n")[0]
        raise DiscoveryError(
            f"{source.name} is not the output of ibnetdiscover: it has no Switch or Ca record, "
            f"and begins {first_line[:80]!r}"
        )
    return ibnetdiscover.read(sources)
