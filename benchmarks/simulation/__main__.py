"""Runs the simulations, and rewrites the tables and plots of docs/results.md."""

import argparse
import re
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.simulation import runs
from benchmarks.simulation.compactness import groups_taken
from benchmarks.simulation.tables import JCT, Figures, ahead, by_size, tables
from leafwise.simulation.plot import OURS, THEIRS, draw
from leafwise.simulation.policies import KUEUE, LEAFWISE, STATIC_SPLIT
from leafwise.simulation.report import over_seeds

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "results.md"
IMAGES = ROOT / "docs" / "images"
GANGS_COMPARED = 2000


def draw_seeds(figures: Figures, path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle("Simulated: each point is one seed, on Selene as cabled", fontsize=11)
    panels = {"Half the jobs preemptible": (runs.CALM, runs.BUSY), "None preemptible": (runs.FIRM,)}
    styles = {STATIC_SPLIT: ("#c2571a", "s", 60), KUEUE: (THEIRS, "o", 60), LEAFWISE: (OURS, "o", 22)}
    for axes, (title, cases) in zip(
        figure.subplots(1, 2, sharey=True, width_ratios=(2, 1)), panels.items(), strict=True
    ):
        for policy, (colour, marker, size) in styles.items():
            loads = [100 * load for case in cases for load in figures.values(case, policy, "realisedLoad")]
            hours = [seconds / 3600 for case in cases for seconds in figures.values(case, policy, JCT)]
            axes.scatter(loads, hours, size, colour, marker=marker, label=policy)
        axes.set(title=title, xlabel="Realised load (%)")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="Mean JCT of bulk jobs (hours)", ylim=(0, None))
    figure.axes[0].legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)


def write_tables(by_name: dict[str, str]) -> None:
    page = PAGE.read_text()
    for name, table in by_name.items():
        page, found = re.subn(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>\n{table}\n\n\g<2>", page)
        assert found == 1, f"{PAGE} has no place for the table {name}"
    PAGE.write_text(page)


def publish(results: runs.Results, selene: Path) -> None:
    write_tables(tables(results, list(groups_taken(runs.cluster_of(selene), GANGS_COMPARED, seed=1))))
    IMAGES.mkdir(exist_ok=True)
    policies = {name: over_seeds(scores) for name, scores in results[runs.BUSY_CUT].items()}
    seeds = len(results[runs.BUSY_CUT][LEAFWISE])
    title = f"Simulated: Selene at 3:1 and 85% load. Bars are means, and lines the range (seeds: {seeds})"
    draw(policies, title, IMAGES / "results-policies.png")
    draw_seeds(Figures(results), IMAGES / "results-load.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--selene", type=Path, required=True)
    parser.add_argument("--philly", type=Path, required=True)
    parser.add_argument("--genai", type=Path, required=True)
    parser.add_argument("--workers", type=int, help="default: one for each usable core")
    parser.add_argument("--only", choices=("by-size", "ahead"), help="make this table alone")
    given = parser.parse_args()
    inputs = runs.Inputs(given.selene, given.philly, given.genai)
    run_all = partial(runs.run_all, inputs=inputs, folder=ROOT / "build" / "bench", workers=given.workers)
    if given.only != "ahead":
        write_tables(by_size(run_all(runs.BY_SIZE)))
    if given.only != "by-size":
        write_tables(ahead(run_all((*runs.AHEAD, *runs.AN_HOUR_AHEAD.values(), *runs.AT_THE_PEAK))))
    if not given.only:
        publish(run_all(runs.CASES), given.selene)


if __name__ == "__main__":
    main()
