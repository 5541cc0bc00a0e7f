"""Evaluates the CEL selectors of DeviceClasses and claims, with the functions that Kubernetes adds to CEL."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, NamedTuple

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings
from kubernetes.utils.quantity import parse_quantity

from leafwise.records.devices.slices import ATTRIBUTES, CAPACITY, UNKNOWN_TYPE, Column, Field, Slice

_MACRO = re.compile(r"\.\s*(all|exists|exists_one|existsOne|map|filter|transform\w+)\s*\(")
# With any of these, an expression could read an attribute without spelling out its name.
_INDIRECT = re.compile(r"""[\\+{]|\bsize\b|[\w\])]\s*\[\??\s*[^\s'"?]""")
_DOMAIN = re.compile(r"""\[\??\s*['"]([^'"]+)['"]\s*\]""")
_ASKS_FOR_DOMAIN = re.compile(r"\bin\s+device\s*\.\s*\w+\b(?!\s*\[)")
_SEMVER = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([-.\w]+))?(?:\+[-.\w]+)?")
# A selector may be evaluated on this many characters' worth of devices that differ in what it reads.
_MOST_WORK = 2_000_000
_FREE_ROUNDS = 4
_GROWS = re.compile(r"\.\s*(replace|split|join|format)\s*\(")


class NotCounted(Exception):
    """Leafwise cannot tell which devices a claim would get. The message is a clause that says why."""


class Verdict(NamedTuple):
    """What a selector says of the devices of one slice, as masks."""

    matched: int
    failed: int = 0
    """Those that lack something that it reads. That makes kube-scheduler give up on the pod."""


class Selector:
    """One expression, with its verdicts so far. Get one from `selector`."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        macros = len(_MACRO.findall(expression))
        is_direct = not macros and not _INDIRECT.search(re.sub(r"\bin\s*\[", "", expression))
        self._words = frozenset(re.findall(r"\w+", expression)) if is_direct else None
        self._verdicts: dict[object, Verdict] = {}
        self._work = 0
        self._rounds = max(_most_rounds(expression, macros) // _FREE_ROUNDS, 1) if macros < 2 else 1
        try:
            self._program = _environment().compile(expression) if macros < 2 else None
        except RuntimeError:
            self._program = None

    def verdict(self, piece: Slice) -> Verdict:
        """Raises NotCounted."""
        words = self._words
        read = tuple(each for each in piece.columns.items() if words is None or each[0].name in words)
        domains = _domains(tuple(piece.columns)) if _asks_for_domain(self._expression) else ()
        key = (piece.driver, len(piece.names), read, domains)
        if key not in self._verdicts:
            self._work += len(piece.names) * len(self._expression) * self._rounds
            if self._work > _MOST_WORK and self._rounds > 1:
                raise self._not_counted("could take too long to evaluate on every device")
            if self._work > _MOST_WORK:
                raise self._not_counted("reads what differs between too many devices")
            self._verdicts[key] = self._evaluate(piece, dict(read))
        return self._verdicts[key]

    def _evaluate(self, piece: Slice, columns: dict[Field, Column]) -> Verdict:
        if self._program is None:
            raise self._not_counted("uses CEL that Leafwise does not evaluate")
        matched = failed = 0
        for index in range(len(piece.names)):
            device = self._device(piece, columns, index)
            result = self._program.eval(data={"device": device}).value()
            if _is_missing_key(result):
                # In Kubernetes, a domain that a device lacks is an empty map.
                lacking = self._add_domains(device)
                if lacking and _asks_for_domain(self._expression):
                    raise self._not_counted("both tests for a domain and reads one that is absent")
                result = self._program.eval(data={"device": device}).value()
            if _is_missing_key(result):
                failed |= 1 << index
            elif isinstance(result, bool):
                matched |= result << index
            else:
                raise self._not_counted(f"cannot be evaluated on device {piece.names[index]}")
        return Verdict(matched, failed)

    def _device(self, piece: Slice, columns: dict[Field, Column], index: int) -> dict[str, Any]:
        device: dict[str, Any] = {"driver": piece.driver, ATTRIBUTES: {}, CAPACITY: {}}
        device["allowMultipleAllocations"] = False
        for field, column in piece.columns.items():
            if column[index]:
                domain = device[field.part].setdefault(field.domain, {})
                if field in columns and column[index] == UNKNOWN_TYPE:
                    raise self._not_counted(f"reads {field.name}, whose type Leafwise does not know")
                if field in columns:
                    domain[field.name] = _value(column[index])
        return device

    def _add_domains(self, device: dict[str, Any]) -> bool:
        lacking = [
            (part, domain)
            for part in (ATTRIBUTES, CAPACITY)
            for domain in re.findall(rf"\b{part}\s*{_DOMAIN.pattern}", self._expression)
            if domain not in device[part]
        ]
        for part, domain in lacking:
            device[part][domain] = {}
        return bool(lacking)

    def _not_counted(self, clause: str) -> NotCounted:
        text = " ".join(self._expression.split())
        return NotCounted(f"the selector `{text[:80]}{'...' * (len(text) > 80)}` {clause}")


selector = lru_cache(maxsize=512)(Selector)


def _most_rounds(expression: str, macros: int) -> int:
    """A rough bound on how often its text is run through for one device. An evaluation cannot be stopped.

    A macro loops over a list. Bound names and the string functions can multiply the size of a value.
    """
    rounds = expression.count(",") if macros else 1
    if re.search(r"\bbind\b", expression):
        rounds <<= expression.count("+")
    steps = len(_GROWS.findall(expression)) + macros
    return rounds * math.prod([len(expression)] * min(steps - 1, 4))


@lru_cache(maxsize=512)
def _asks_for_domain(expression: str) -> bool:
    return _ASKS_FOR_DOMAIN.search(expression) is not None


def _domains(fields: tuple[Field, ...]) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(each[:2] for each in fields))


def _is_missing_key(result: object) -> bool:
    return isinstance(result, str) and result.startswith("NOT_FOUND")


def _value(tagged: str) -> object:
    readers: dict[str, Callable[[str], object]] = {"s": str, "i": int, "b": "True".__eq__}
    readers |= {"v": _semver, "q": _quantity}
    return readers[tagged[0]](tagged[1:])


# A quantity or a version is a map of one entry, in a normal form so that `==` works on it.
Wrapped = dict[str, str]


def _quantity(text: str) -> Wrapped:
    try:
        return {"quantity": str(parse_quantity(text).normalize())}
    except ArithmeticError:
        return {"quantity": "NaN"}


def _semver(text: str) -> Wrapped:
    return {"semver": text.partition("+")[0]}


def _precedence(value: Wrapped) -> tuple[Any, ...]:
    if "quantity" in value:
        return (Decimal(value["quantity"]),)
    found = _SEMVER.fullmatch(value["semver"])
    if found is None:
        raise ValueError(value)
    labels = [(0, int(each)) if each.isdecimal() else (1, each) for each in (found[4] or "").split(".")]
    return (int(found[1]), int(found[2]), int(found[3]), not found[4], labels)


def _compare(one: Wrapped, other: Wrapped) -> int:
    return (_precedence(one) > _precedence(other)) - (_precedence(one) < _precedence(other))


@cache
def _environment() -> cel.Env:
    """Any function that is not declared here fails to compile, and its claim is not counted."""
    types = cel.Type
    wrapped = types.Map(types.STRING, types.DYN)

    def function(name: str, result: cel.Type, takes: list[cel.Type], run: Callable[..., object]) -> Any:
        is_member = takes[0] is wrapped
        return cel.FunctionDecl(name, [cel.Overload(name, result, takes, is_member=is_member, impl=run)])

    functions = [
        function("quantity", wrapped, [types.STRING], _quantity),
        function("semver", wrapped, [types.STRING], _semver),
        function("compareTo", types.INT, [wrapped, wrapped], _compare),
        function("isGreaterThan", types.BOOL, [wrapped, wrapped], lambda a, b: _compare(a, b) > 0),
        function("isLessThan", types.BOOL, [wrapped, wrapped], lambda a, b: _compare(a, b) < 0),
        function("major", types.INT, [wrapped], lambda version: _precedence(version)[0]),
        function("minor", types.INT, [wrapped], lambda version: _precedence(version)[1]),
        function("patch", types.INT, [wrapped], lambda version: _precedence(version)[2]),
    ]
    return cel.NewEnv(
        variables={"device": wrapped},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=functions,
    )
