"""The one place where YAML is loaded, within limits.

A few hundred bytes of aliases can stand for gigabytes, and deep nesting overflows the loader's stack. The
parser's events show both before any value is built, so a file is measured first and loaded second.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.sources import InputFile

MAX_CHARACTERS = 16 * 2**20
MAX_VALUES = 500_000
"""Kubernetes stores objects of up to 1.5 MiB, which hold fewer values than this."""
MAX_DEPTH = 100

# libyaml is ten times as fast, but PyYAML can be built without it.
_TYPED = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_UNTYPED = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# JSON writes an emoji as two escapes, which libyaml refuses.
_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_ENDLESS_NUMBER = re.compile(r"[-+0-9_:]{4000}")


@dataclass(slots=True)
class _Extent:
    """The size of a value, with its aliases written out."""

    anchor: str | None = None
    values: int = 1
    characters: int = 0
    depth: int = 0


def check_size(source: InputFile) -> None:
    """For YAML and JSON, whose values take many times the memory of their text."""
    if len(source.text) > MAX_CHARACTERS:
        raise DiscoveryError(
            f"{source.name} is larger than the limit of {MAX_CHARACTERS // 2**20} MiB for YAML and JSON"
        )


def load_yaml(source: InputFile, *, typed: bool = True) -> list[Any]:
    """The documents that are not empty. Unless ``typed``, every scalar is text, so ``010`` stays a name."""
    check_size(source)
    text = _SURROGATE_PAIR.sub(r"\\ufffd", source.text)
    try:
        _measure(source.name, text)
        return [each for each in yaml.load_all(text, _TYPED if typed else _UNTYPED) if each not in (None, "")]
    except DiscoveryError:
        raise
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise DiscoveryError(f"{source.name} is not valid YAML: {place}{cause[:200]}") from None
    # PyYAML raises the others for a value that does not suit its tag, such as `!!bool x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        cause = " ".join(str(error).split())
        raise DiscoveryError(f"{source.name} is not valid YAML: {cause[:200]}") from None


def _measure(name: str, text: str) -> None:
    anchors: dict[str | None, _Extent] = {}
    enclosing = [_Extent()]
    for event in yaml.parse(text, _TYPED):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append(_Extent(event.anchor))
            # Until the value ends, an alias to it would make it contain itself.
            anchors[event.anchor] = _Extent(depth=MAX_DEPTH)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = enclosing.pop()
            anchors[ended.anchor] = ended
            _add(enclosing[-1], ended)
        elif isinstance(event, yaml.ScalarEvent):
            if not event.style and _ENDLESS_NUMBER.match(event.value):
                raise _refusal(name, event, "a number of thousands of digits")
            anchors[event.anchor] = _Extent(characters=len(event.value))
            _add(enclosing[-1], anchors[event.anchor])
        elif isinstance(event, yaml.AliasEvent):
            _add(enclosing[-1], anchors.get(event.anchor, _Extent()))
        current = enclosing[-1]
        if len(enclosing) - 1 + current.depth > MAX_DEPTH:
            raise _refusal(name, event, f"values nested more than {MAX_DEPTH} deep")
        if current.values > MAX_VALUES:
            raise _refusal(name, event, f"more than {MAX_VALUES} values, with its aliases written out")
        if current.characters > MAX_CHARACTERS:
            raise _refusal(
                name, event, f"more than {MAX_CHARACTERS // 2**20} MiB, with its aliases written out"
            )


def _add(parent: _Extent, child: _Extent) -> None:
    parent.values += child.values
    parent.characters += child.characters
    parent.depth = max(parent.depth, child.depth + 1)


def _refusal(name: str, event: yaml.Event, excess: str) -> DiscoveryError:
    place = f"line {event.start_mark.line + 1}: " if event.start_mark else ""
    return DiscoveryError(f"{name}: {place}the file has {excess}")
