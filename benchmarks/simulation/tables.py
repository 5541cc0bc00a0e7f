"""The tables of docs/results.md, each under the name of the marker that it replaces."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from benchmarks.simulation import runs
from benchmarks.simulation.runs import Case, Results
from leafwise.simulation.policies import KUEUE, LEAFWISE, STATIC_SPLIT

JCT = "meanBulkJctSeconds"
WEIGHTED = "weightedBulkJctSeconds"
# For rails and for lanes, by the number of leaf groups. On Selene, neither may be worse than whole groups.
_TARGETS = {1: (1.25, 1.03), 2: (1.25, 1.03), 4: (1.12, 1.03)}


class Figures:
    def __init__(self, results: Results) -> None:
        self.results = results

    def values(self, case: Case, policy: str, name: str) -> list[float]:
        return [scores[name] for scores in self.results[case][policy]]

    def mean(self, case: Case, policy: str, name: str) -> float:
        return fmean(self.values(case, policy, name))

    def ratio(self, case: Case, rival: str, name: str = JCT, ours: str = "") -> float:
        """Of the means over the seeds."""
        return self.mean(case, LEAFWISE, ours or name) / self.mean(case, rival, name)

    def ratios(self, case: Case, rival: str, name: str = JCT) -> list[float]:
        pairs = zip(self.values(case, LEAFWISE, name), self.values(case, rival, name), strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def with_spread(self, case: Case, rival: str) -> str:
        each = self.ratios(case, rival)
        return f"{self.ratio(case, rival):.3f} ({min(each):.3f}-{max(each):.3f})"


def tables(results: Results, groups: Sequence[dict[str, int]]) -> dict[str, str]:
    figures = Figures(results)
    return {
        "targets": _targets(figures, groups),
        "ratios": _ratios(figures),
        "floor": _floor(figures),
        "busy": _policies(figures, runs.BUSY),
        "busy-cut": _policies(figures, runs.BUSY_CUT),
        "firm": _policies(figures, runs.FIRM),
        "philly": _policies(figures, runs.PHILLY),
        "groups": _markdown(
            ["rule", "mean leaf groups", "more than Leafwise", "fewer than Leafwise"],
            (
                [
                    name,
                    f"{fmean(each[name] for each in groups):.2f}",
                    f"{fmean(each[name] > each[LEAFWISE] for each in groups):.1%}",
                    f"{fmean(each[name] < each[LEAFWISE] for each in groups):.1%}",
                ]
                for name in groups[0]
            ),
        ),
    }


def by_size(results: Results) -> dict[str, str]:
    """What each means of isolation costs, by the size of the cluster."""
    figures = Figures(results)

    def row(case: Case, means: str, most: float | None) -> list[str]:
        jct, rival = figures.values(case, means, JCT), figures.values(case, KUEUE, JCT)
        ratio, ratios = (
            fmean(jct) / fmean(rival),
            [ours / theirs for ours, theirs in zip(jct, rival, strict=True)],
        )
        target = "" if most is None else f"{most:.3f}, {'met' if ratio <= most else '**missed**'}"
        return [
            case.title,
            "whole groups" if means == LEAFWISE else means,
            f"{ratio:.3f} ({min(ratios):.2f}-{max(ratios):.2f})",
            target,
            f"{max(figures.values(case, means, 'exposure')):g}",
            f"{figures.mean(case, means, 'laneShared'):.0%}",
            f"{max(figures.values(case, means, 'unserved')):.3%}",
            f"{figures.mean(case, means, 'unfinishedJobs'):,.0f}",
        ]

    rows = []
    for case in results:
        whole = figures.ratio(case, KUEUE)
        targets = _TARGETS.get(case.leaf_groups, (whole, whole))
        rows += (
            row(case, *each)
            for each in zip((LEAFWISE, runs.RAILS, runs.LANES), (None, *targets), strict=True)
        )
    header = ["nodes in groups", "isolation", "bulk JCT against Kueue's rule", "target", "exposure, worst"]
    return {"by-size": _markdown([*header, "lane shared", "unserved, worst", "unfinished jobs"], rows)}


def ahead(results: Results) -> dict[str, str]:
    """What reserving two hours ahead costs, when no job is preemptible."""
    figures = Figures(results)

    def cell(case: Case, means: str, against: Case) -> str:
        ratio = figures.mean(case, means, JCT) / figures.mean(against, KUEUE, JCT)
        return f"{ratio:.2f}x, {figures.mean(case, means, 'unserved'):.2%}"

    def row(case: Case, peak: Case) -> list[str]:
        theirs = figures.mean(case, KUEUE, "unserved")
        is_met = figures.mean(case, runs.LANES, JCT) <= 1.15 * figures.mean(case, KUEUE, JCT)
        is_met = is_met and figures.mean(case, runs.LANES, "unserved") <= max(theirs, 0.001)
        verdict = "" if case.demand else "met" if is_met else "**missed**"
        others = (cell(case, means, case) for means in (runs.RAILS, LEAFWISE))
        return [
            case.title,
            f"{theirs:.2%}",
            cell(peak, runs.LANES, case),
            cell(case, runs.LANES, case),
            verdict,
            cell(runs.AN_HOUR_AHEAD[case], runs.LANES, case) if case in runs.AN_HOUR_AHEAD else "",
            *others,
        ]

    header = ["nodes in groups", "Kueue's unserved", "lanes, the peak kept", "lanes, 2 h", "target"]
    rows = map(row, runs.AHEAD, runs.AT_THE_PEAK)
    return {"ahead": _markdown([*header, "lanes, 1 h", "rails, 2 h", "whole groups"], rows)}


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _reference_cases(figures: Figures) -> list[Case]:
    return [case for case in figures.results if case.load]


def _targets(figures: Figures, groups: Sequence[dict[str, int]]) -> str:
    def everywhere(name: str) -> list[float]:
        return [value for case in _reference_cases(figures) for value in figures.values(case, LEAFWISE, name)]

    def against(title: str, rival: str, limit: float, *cases: Case) -> tuple[str, str, str, bool]:
        ratios = [figures.ratio(case, rival) for case in cases]
        return title, f"{limit:.2f}x", " and ".join(f"{each:.3f}x" for each in ratios), max(ratios) <= limit

    exposure, unserved = map(everywhere, ("exposure", "unserved"))
    looser = sum(each[LEAFWISE] > min(each.values()) for each in groups)
    busy, calm = (runs.BUSY, runs.BUSY_CUT), (runs.CALM, runs.CALM_CUT)
    rows = [
        ("exposure, worst run", "0", f"{max(exposure):g}", not any(exposure)),
        ("unserved replica time, worst run", "0.1%", f"{max(unserved):.4%}", max(unserved) <= 0.001),
        against("JCT against Kueue's rule, 70% load", KUEUE, 1.02, *calm),
        against("JCT against Kueue's rule, 85% load", KUEUE, 1.10, *busy),
        against("JCT against the static split, 85% load", STATIC_SPLIT, 0.7, *busy),
        against("JCT against the static split, 70% load", STATIC_SPLIT, 1, *calm),
        against("the same at 85%, no job preemptible", STATIC_SPLIT, 1, runs.FIRM, runs.FIRM_CUT),
        ("gangs on more leaf groups than under a peer", "0", f"{looser} of {len(groups):,}", not looser),
    ]
    return _markdown(
        ["", "at most", "simulated", ""], ([*cells, "met" if met else "**missed**"] for *cells, met in rows)
    )


def _ratios(figures: Figures) -> str:
    header = ["case", "seeds", "realised load", "Leafwise's JCT, hours", "against Kueue's rule", "weighted"]
    header += ["against the static split", "weighted"]
    return _markdown(
        header,
        (
            [
                case.title,
                str(len(figures.results[case][LEAFWISE])),
                "{:.1%} ({:.0%}-{:.0%})".format(
                    *(each(figures.values(case, LEAFWISE, "realisedLoad")) for each in (fmean, min, max))
                ),
                f"{figures.mean(case, LEAFWISE, JCT) / 3600:.2f}",
                figures.with_spread(case, KUEUE),
                f"{figures.ratio(case, KUEUE, WEIGHTED):.3f}",
                figures.with_spread(case, STATIC_SPLIT),
                f"{figures.ratio(case, STATIC_SPLIT, WEIGHTED):.3f}",
            ]
            for case in _reference_cases(figures)
        ),
    )


def _floor(figures: Figures) -> str:
    def row(case: Case) -> list[str]:
        split = figures.mean(case, STATIC_SPLIT, JCT)
        no_wait = figures.ratio(case, STATIC_SPLIT, ours="meanBulkDurationSeconds")
        return [case.title, f"{figures.mean(case, KUEUE, JCT) / split:.3f}", f"{no_wait:.3f}"]

    header = ["JCT against the static split", "Kueue's rule, no isolation", "no wait and no slowdown at all"]
    return _markdown(header, map(row, (runs.BUSY, runs.BUSY_CUT)))


_COLUMNS = (
    ("exposure", "exposure", 1, ".0%"),
    ("unserved", "unserved", 1, ".3%"),
    ("bulk JCT", JCT, 3600, ",.2f"),
    ("p95", "p95BulkJctSeconds", 3600, ",.1f"),
    ("bulk wait", "meanBulkWaitSeconds", 3600, ",.2f"),
    ("largest jobs' wait", "meanLargestWaitSeconds", 3600, ",.2f"),
    ("all jobs' JCT", "meanJctSeconds", 3600, ",.2f"),
    ("utilisation", "utilisation", 1, ".1%"),
    ("evictions", "evictions", 1, ",.0f"),
    ("unfinished", "unfinishedJobs", 1, ",.0f"),
)


def _policies(figures: Figures, case: Case) -> str:
    return _markdown(
        ["policy", *(column[0] for column in _COLUMNS)],
        (
            [
                policy,
                *(format(figures.mean(case, policy, name) / unit, form) for _, name, unit, form in _COLUMNS),
            ]
            for policy in case.policies
        ),
    )
