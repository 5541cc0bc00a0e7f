"""The lab's result as the tables of docs/lab.md."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from leafwise.api.base import Json

TARGET = 0.2
_START, _END = "<!-- results -->", "<!-- end of results -->"
_LATENCY_ROWS = {
    "request p50, idle": "{idle[p50Ms]:.1f} ms",
    "request p50, loaded": "{loaded[p50Ms]:.1f} ms",
    "request p99, idle": "{idle[p99Ms]:.1f} ms",
    "request p99, loaded": "**{loaded[p99Ms]:.1f} ms**",
    "ping p99, idle": "{idle[pingP99Ms]:.1f} ms",
    "ping p99, loaded": "{loaded[pingP99Ms]:.1f} ms",
}
_STEP_ROWS = {
    "step, with no requests": "{idle[stepMs]:.0f} ms",
    "step, with requests": "{loaded[stepMs]:.0f} ms",
}


def remaining_share(cases: Json, name: str = "leafwise") -> float | None:
    """What one case leaves of the p99 that training adds in the blind one. None if it adds none there."""
    added = {each: case["loaded"]["p99Ms"] - case["idle"]["p99Ms"] for each, case in cases.items()}
    return round(added[name] / added["blind"], 3) if added["blind"] > 0 else None


def tables(result: Json) -> str:
    machine = result["machine"]
    setting = (
        f"A request percentile is of {result['placements']['blind']['loaded']['requests']:,} requests. "
        f"Measured on {machine['cores']} {machine['architecture']} cores with PyTorch {machine['torch']}, "
        f"in {result['seconds']} s; the load average was {machine['loadAverage']} at the start."
    )
    if machine["loadAverage"] >= 1:
        setting += " **The machine was busy, so these times include waits for a core.**"
    parts = (
        setting,
        "### Separate leaf groups",
        _placements(result["placements"]),
        _verdict(result["remainingShare"], "class-blind placement", "under Leafwise"),
        "### Rails and lanes",
        *_separations(result["partition"]),
        "### The traffic model",
        _checks(result["checks"]),
    )
    return "\n\n".join(parts)


def _placements(placements: Json) -> str:
    rows = {
        "server": "{server}",
        "workers, by rank": "{ranks}",
        **_LATENCY_ROWS,
        "load on the server's uplink": "{serverUplinkLoad:.0%}",
        "model: training's part of that load": "{predicted[serverUplinkLoad]:.0%}",
        "model: most that its queues add to a request": "{predicted[mostQueueingMs]:.1f} ms",
        **_STEP_ROWS,
        "model: step": "{predicted[stepMs]:.0f} ms",
    }
    columns = {
        title: placements[name] | {"ranks": " ".join(placements[name]["workers"])}
        for name, title in (("blind", "class-blind"), ("leafwise", "Leafwise"))
    }
    return _table(rows, columns)


def _separations(partition: Json) -> Iterator[str]:
    interface, cases = partition["latencyInterface"], partition["cases"]
    rows = {
        "replicas' interfaces": "{replicas[interfaces]}",
        "workers' interfaces": "{workers[interfaces]}",
        "traffic class: replicas, workers": "{replicas[mark]}, {workers[mark]}",
        f"workers' bytes on {interface}": "{onLatencyRail:,}",
        "workers' bytes on the other rails": "{onOthers:,}",
        **_LATENCY_ROWS,
        **_STEP_ROWS,
        "step with requests, against blind sharing": "{slowdown:+.0%}",
    }
    columns = {}
    for name, title in (("blind", "blind sharing"), ("rails", "rails"), ("lanes", "lanes")):
        sent = cases[name]["workerBytes"]
        columns[title] = cases[name] | {
            "onLatencyRail": sent[interface],
            "onOthers": sum(sent.values()) - sent[interface],
            "slowdown": cases[name]["loaded"]["stepMs"] / cases["blind"]["loaded"]["stepMs"] - 1,
        }
    yield _table(rows, columns)
    shares = partition["remainingShares"].items()
    yield "\n".join(f"- {_verdict(share, 'blind sharing', f'with {name}')}" for name, share in shares)


def _checks(checks: list[Json]) -> str:
    lines = ["| check of the model | gangs | step | model | error | uplink bytes a step | model |"]
    lines += ["| --- " * 7 + "|"]
    for check in checks:
        measured, predicted = check["stepMs"], check["predictedStepMs"]
        figures = f"{measured:.0f} ms | {predicted:.0f} ms | {predicted / measured - 1:+.0%}"
        for size in (check["uplinkBytesPerStep"], check["predictedUplinkBytesPerStep"]):
            figures += f" | {size / 1e6:.2f} MB"
        lines.append(f"| {check['name']} | {'; '.join(check['gangs'])} | {figures} |")
    return "\n".join(lines)


def _table(rows: Mapping[str, str], columns: Mapping[str, Json]) -> str:
    """Each row is a title and a format, which each column's figures fill in."""
    lines = [f"| | {' | '.join(columns)} |", "| --- " * (len(columns) + 1) + "|"]
    for title, cell in rows.items():
        lines.append(f"| {title} | {' | '.join(cell.format(**each) for each in columns.values())} |")
    return "\n".join(lines)


def _verdict(share: float | None, blind: str, remedy: str) -> str:
    if share is None:
        return f"Training added nothing to the p99 under {blind}, so this run shows nothing."
    outcome = "met" if share <= TARGET else "missed"
    return (
        f"Of the p99 that training adds under {blind}, **{max(share, 0):.0%}** remains {remedy}. "
        f"The target of at most {TARGET:.0%} is {outcome}."
    )


def write_into(page: Path, result: Json) -> None:
    text = page.read_text()
    before, after = text[: text.index(_START)], text[text.index(_END) :]
    page.write_text(f"{before}{_START}\n{tables(result)}\n{after}")
