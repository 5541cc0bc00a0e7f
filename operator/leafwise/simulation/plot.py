"""Draws a simulation report as bar charts. It needs the `plot` extra."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leafwise.api.base import Json
from leafwise.simulation.policies import LEAFWISE

_PANELS = (
    ("exposure", "Replica time beside bulk traffic (%)", 100, "{:.0f}"),
    ("unserved", "Unserved replica time (%)", 100, "{:.3f}"),
    ("meanBulkJctSeconds", "Mean JCT of bulk jobs (hours)", 1 / 3600, "{:.2f}"),
)
OURS, THEIRS = "#1b7f4b", "#9aa3ad"

# One policy that collapses must not flatten the differences between the others.
_LONGEST_BAR = 4


def draw(policies: Json, title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 1.2 + 0.36 * len(policies)), layout="constrained")
    figure.suptitle(title, fontsize=11)
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, (name, label, scale, form) in zip(panels, _PANELS, strict=True):
        _bars(axes, policies, name, scale, form)
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110)


def _bars(axes: Axes, policies: Json, name: str, scale: float, form: str) -> None:
    values = [(scores[name] or 0) * scale for scores in policies.values()]
    spreads = [[end * scale for end in scores["spread"].get(name, (0, 0))] for scores in policies.values()]
    limit = max(high for _, high in spreads) or 1
    if name.endswith("Seconds") and min(values):
        limit = min(limit, _LONGEST_BAR * min(values))
    colours = [OURS if policy == LEAFWISE else THEIRS for policy in policies]
    axes.barh(list(policies), [min(value, limit) for value in values], color=colours)
    for row, (value, (low, high)) in enumerate(zip(values, spreads, strict=True)):
        axes.hlines(row, min(low, limit), min(high, limit), color="black", linewidth=1)
        text = form.format(value) + (" (cut)" if value > limit else "")
        axes.annotate(text, (min(high, limit), row), (4, 0), textcoords="offset points", va="center", size=9)
    axes.set_xlim(0, limit * 1.3)
