"""The pods that join a running elastic gang, such as Ray's autoscaled workers.

Each replica is a demand of its own, so that one which fits nowhere holds up no other. The planner tells them
apart as variants of the gang's name. The state machine starts one in each step.
"""

from collections import Counter
from itertools import groupby

from leafwise.workload.observation import Observation
from leafwise.workload.ranks import Rank

# Replicas of one pod set are alike, so the rest would only lengthen the queue.
_MOST_NEW_OF_A_SET = 8


def joining_replicas(seen: Observation) -> list[list[Rank]]:
    """The waiting ranks of each replica that has all its pods. Those that have had nodes come first."""
    waiting = {rank.number for rank in seen.waiting}
    returning, new, count = [], [], Counter[str]()
    for (name, _), run in groupby(seen.needed, lambda rank: (rank.pod_set.name, rank.replica)):
        hosts = list(run)
        ranks = [rank for rank in hosts if rank.number in waiting]
        if not (ranks and all(rank.filled for rank in hosts)):
            continue
        if all(rank.recorded for rank in ranks):
            returning.append(ranks)
        elif count[name] < _MOST_NEW_OF_A_SET:
            count[name] += 1
            new.append(ranks)
    return returning + new
