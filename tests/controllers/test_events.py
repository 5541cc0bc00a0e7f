"""Events wait in a queue of bounded length."""

import logging
from types import SimpleNamespace

from leafwise.controllers.status.events import MOST_QUEUED, Events
from leafwise.records.objects import Record
from leafwise.records.resources import PODS
from leafwise.workload.transitions import Event


def test_past_the_limit_an_event_is_only_logged(caplog):
    queued = []
    events = Events(SimpleNamespace(submit=queued.append, backlog=lambda lane: len(queued)), lambda: 0)
    with caplog.at_level(logging.INFO):
        for number in range(MOST_QUEUED + 5):
            events.about(PODS, Record(namespace="n", name="p", uid="u", version=1), Event("Any", str(number)))
    assert (len(queued), len(caplog.messages)) == (MOST_QUEUED, MOST_QUEUED + 5)
