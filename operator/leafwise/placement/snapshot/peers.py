"""Finds the pods that a selector selects, and the anti-affinity terms that select a pod.

Each cell remembers its part of an answer, so a decision reads only the pods of the cells that changed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from leafwise.placement.fit.constraints import Namespaces, PodIdentity, PodSelector, PodTerm, accepted
from leafwise.placement.fit.requirements import Node
from leafwise.placement.snapshot.allocations import Allocation
from leafwise.placement.snapshot.cells import Cell

T = TypeVar("T")
Peer = tuple[Node, Allocation]

_MOST_REMEMBERED = 256


class TermIndex:
    """Anti-affinity terms by namespace and by one label that they require, so that few are tried on a pod."""

    def __init__(self, terms: Iterable[PodTerm]) -> None:
        self._terms: dict[str | None, dict[tuple[str, str] | None, list[PodTerm]]] = {}
        for term in terms:
            selector = term.selector
            needed = next((each for each in selector.labels or () if each.operator == "In"), None)
            labels = [(needed.key, value) for value in needed.values] if needed else [None]
            # A long list of namespaces would multiply with the values, so it goes under "any".
            is_local = len(selector.namespaces) == 1 and selector.namespace_labels is None
            by_label = self._terms.setdefault(min(selector.namespaces) if is_local else None, {})
            for label in labels:
                by_label.setdefault(label, []).append(term)

    def __bool__(self) -> bool:
        return bool(self._terms)

    def may_select_in(self, namespace: str) -> bool:
        return namespace in self._terms or None in self._terms

    def selecting(self, pod: PodIdentity, known: Namespaces) -> Iterator[PodTerm]:
        for by_label in filter(None, (self._terms.get(pod.namespace), self._terms.get(None))):
            for label in (None, *pod.labels.items()):
                if label in by_label:
                    yield from (term for term in by_label[label] if term.selector.selects(pod, known))


def remembered(cell: Cell, question: object, answer: Callable[[Cell], T]) -> T:
    """Like `Cell.remember`, in a cache apart, so that many selectors cannot push out the cell's offers."""
    answers: dict[object, Any] = cell.remember(remembered, dict)
    known: T | None = answers.get(question)
    if known is None:
        if len(answers) >= _MOST_REMEMBERED:
            answers.clear()
        known = answers[question] = answer(cell)
    return known


def identity_of(allocation: Allocation) -> PodIdentity | None:
    constraints = allocation.requirements.constraints
    return allocation.pod or (constraints.own if constraints else None)


def selected(cells: Iterable[Cell], selector: PodSelector, known: Namespaces) -> Iterator[Peer]:
    """Every allocation, of any kind, whose pod the selector selects."""

    def in_cell(cell: Cell) -> tuple[Peer, ...]:
        return tuple(
            (state.node, allocation)
            for state in cell.nodes.values()
            for allocation in state.allocations
            for pod in (identity_of(allocation),)
            if pod
            and (selector.namespace_labels is not None or pod.namespace in selector.namespaces)
            and accepted(selector.labels, pod.labels)
        )

    for cell in cells if selector.labels is not None else ():
        for node, allocation in remembered(cell, selector, in_cell):
            # A namespace can be relabelled while the cell stays the same.
            pod = identity_of(allocation)
            if pod and selector.covers(pod.namespace, known):
                yield node, allocation


def holding(cells: Iterable[Cell], terms: frozenset[PodTerm]) -> Iterator[tuple[PodTerm, Peer]]:
    """Every allocation whose pod has one of these anti-affinity terms, with that term."""
    for cell in cells if terms else ():
        holders = remembered(cell, _holders, _holders)
        for term in terms.intersection(holders):
            for peer in holders[term]:
                yield term, peer


def _holders(cell: Cell) -> dict[PodTerm, list[Peer]]:
    holders = defaultdict(list)
    for state in cell.nodes.values():
        for allocation in state.allocations:
            constraints = allocation.requirements.constraints
            for term in constraints.anti_affinity if constraints else ():
                holders[term].append((state.node, allocation))
    return holders
