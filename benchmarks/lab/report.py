"""The lab's result as the tables of docs/lab.md."""

from pathlib import Path

from leafwise.api.base import Json

TARGET = 0.2
_START, _END = "<!-- results -->", "<!-- end of results -->"


def remaining_share(placements: Json) -> float | None:
    """Of the p99 that training adds under blind placement. None if it adds none there."""
    added = {name: each["loaded"]["p99Ms"] - each["idle"]["p99Ms"] for name, each in placements.items()}
    return round(added["leafwise"] / added["blind"], 3) if added["blind"] > 0 else None


def tables(result: Json) -> str:
    both = [result["placements"][name] for name in ("blind", "leafwise")]
    rows = {
        "server": "{server}",
        "workers, by rank": "{ranks}",
        "request p50, idle": "{idle[p50Ms]:.1f} ms",
        "request p50, loaded": "{loaded[p50Ms]:.1f} ms",
        "request p99, idle": "{idle[p99Ms]:.1f} ms",
        "request p99, loaded": "**{loaded[p99Ms]:.1f} ms**",
        "ping p99, idle": "{idle[pingP99Ms]:.1f} ms",
        "ping p99, loaded": "{loaded[pingP99Ms]:.1f} ms",
        "load on the server's uplink": "{serverUplinkLoad:.0%}",
        "model: training's part of that load": "{predicted[serverUplinkLoad]:.0%}",
        "model: most that its queues add to a request": "{predicted[mostQueueingMs]:.1f} ms",
        "step, with no requests": "{idle[stepMs]:.0f} ms",
        "step, with requests": "{loaded[stepMs]:.0f} ms",
        "model: step": "{predicted[stepMs]:.0f} ms",
    }
    lines = ["| | class-blind | Leafwise |", "| --- | --- | --- |"]
    for title, cell in rows.items():
        cells = (cell.format(**each, ranks=" ".join(each["workers"])) for each in both)
        lines.append(f"| {title} | {' | '.join(cells)} |")
    lines += ["", _verdict(result["remainingShare"]), ""]
    lines += ["| check of the model | gangs | step | model | error | uplink bytes a step | model |"]
    lines += ["| --- " * 7 + "|"]
    for check in result["checks"]:
        measured, predicted = check["stepMs"], check["predictedStepMs"]
        figures = f"{measured:.0f} ms | {predicted:.0f} ms | {predicted / measured - 1:+.0%}"
        for size in (check["uplinkBytesPerStep"], check["predictedUplinkBytesPerStep"]):
            figures += f" | {size / 1e6:.2f} MB"
        lines.append(f"| {check['name']} | {'; '.join(check['gangs'])} | {figures} |")
    machine = result["machine"]
    lines += [
        "",
        f"A request percentile is of {both[0]['loaded']['requests']:,} requests. "
        f"Measured on {machine['cores']} {machine['architecture']} cores with PyTorch {machine['torch']}, "
        f"in {result['seconds']} s; the load average was {machine['loadAverage']} at the start.",
    ]
    if machine["loadAverage"] >= 1:
        lines[-1] += " **The machine was busy, so these times include waits for a core.**"
    return "\n".join(lines)


def _verdict(share: float | None) -> str:
    if share is None:
        return "Training added nothing to the p99 under class-blind placement, so this run shows nothing."
    outcome = "met" if share <= TARGET else "missed"
    return (
        f"Of the p99 that training adds under class-blind placement, **{max(share, 0):.0%}** remains under "
        f"Leafwise. The target of at most {TARGET:.0%} is {outcome}."
    )


def write_into(page: Path, result: Json) -> None:
    text = page.read_text()
    before, after = text[: text.index(_START)], text[text.index(_END) :]
    page.write_text(f"{before}{_START}\n{tables(result)}\n{after}")
