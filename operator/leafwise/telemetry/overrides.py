"""The file of queries that replace the built-in ones."""

from difflib import get_close_matches
from pathlib import Path

import yaml

from leafwise.telemetry.signals import SIGNALS

_MOST_BYTES = 256 * 1024


class OverrideError(ValueError):
    """The message names the place and the cause."""


def read_overrides(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise OverrideError(f"{path} is larger than {_MOST_BYTES // 1024} KiB")
        # The nodes, unlike the values, still show a key that is given twice.
        root = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise OverrideError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise OverrideError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise OverrideError(f"{path} is not YAML text") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise OverrideError(f"{path}: write one `signal: query` for each query to replace")
    queries: dict[str, str] = {}
    for key, query in root.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        name = key.value if isinstance(key, yaml.ScalarNode) else ""
        if name not in SIGNALS:
            near = get_close_matches(name[:100], SIGNALS, 1)
            hint = f"did you mean {near[0]}?" if near else "`leafwise telemetry` lists them"
            raise OverrideError(f"{place}: there is no signal {name[:100]!r}; {hint}")
        if name in queries:
            raise OverrideError(f"{place}: {name} is given twice")
        if (
            query.tag != "tag:yaml.org,2002:str"
            or not isinstance(query.value, str)
            or not query.value.strip()
        ):
            raise OverrideError(f"{place}: the query for {name} must be text")
        queries[name] = query.value
    return queries
