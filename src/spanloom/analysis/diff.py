"""What changed between two runs, with noise told from change.

With steps on both sides, times are means for one step of one rank, past the warm-up, and the
noise is their spread from step to step. Otherwise they are totals, and it is that among calls.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median
from typing import NamedTuple

import pyarrow as pa

from spanloom.analysis.analyze import VERSION
from spanloom.analysis.answers import Tables, answers
from spanloom.analysis.catalogue import Runner
from spanloom.analysis.combined import combined
from spanloom.analysis.summary import overview_of
from spanloom.analysis.workbook import Row, Scope
from spanloom.model.schema import table_of
from spanloom.store.stored import StoredTrace

_LEAST_SHARE, _LONE_SHARE = 0.02, 0.10  # the least change that counts; and with nothing to go by
_MOST_EXCUSED = 0.5  # however rough the steps, a run that much slower is slower
_NAMES_PER_STEP, _OVERALL_ERRORS = 3, 2
# Student's t at 99%, two-sided, by degrees of freedom; past these it is near enough the last.
_T = (63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05, 3.0)
_TEXT, _NUMBER, _REAL = pa.string(), pa.int64(), pa.float64()
_CHANGE = {"change": _TEXT, "before_ns": _NUMBER, "after_ns": _NUMBER, "lost_ns": _NUMBER}
_CHANGE |= {"lost_share": _REAL, "noise_ns": _NUMBER}


class Estimate(NamedTuple):
    ns: float
    variance: float  # of `ns` itself
    samples: int


def compare(pair: Iterable[Estimate | None], errors: float | None = None) -> Row:
    """By Welch's test, which is strict since there are many names; or by so many `errors`."""
    before, after = pair
    first, second = (each.ns if each else 0.0 for each in (before, after))
    lost, noise = second - first, None
    if not before or not after:
        change = "added" if after else "removed"
    else:
        known = [each for each in (before, after) if each.samples > 1]
        if spread := sum(each.variance for each in known):
            freedom = spread**2 / sum(each.variance**2 / (each.samples - 1) for each in known)
            noise = (errors or _T[min(max(round(freedom), 1), len(_T)) - 1]) * math.sqrt(spread)
        noise = noise or 0.0 if known else None
        if errors and noise:
            noise = min(noise, _MOST_EXCUSED * first)
        least = _LONE_SHARE * first if noise is None else max(noise, _LEAST_SHARE * first)
        change = "same" if abs(lost) <= least else "slower" if lost > 0 else "faster"
    return {
        "change": change,
        "before_ns": round(first),
        "after_ns": round(second),
        "lost_ns": round(lost),
        "lost_share": round(lost / first, 4) if first else None,
        "noise_ns": None if noise is None else round(noise),
    }


def _profile(trace: StoredTrace, scope: Scope, run: Runner) -> dict[str, list[Row]]:
    def work_out() -> Tables:
        with combined(trace, scope, run) as whole:
            whole.load(["steps", "name_counts", "name_times"])
            return {
                "steps": whole.result("""
                    SELECT step, min(name) AS name, max(time_ns) AS time_ns,
                           min(start_ns) AS start_ns,
                           bool_or(is_warm_up) AS is_warm_up,
                           count(DISTINCT coalesce(rank, -1)) AS ranks
                    FROM steps WHERE time_ns IS NOT NULL GROUP BY step ORDER BY step"""),
                "counts": whole.result(
                    "SELECT side, name, sum(count)::BIGINT AS count FROM name_counts GROUP BY ALL"
                ),
                "times": whole.result("""
                    SELECT side, name, list(step) AS steps, list(ns) AS times,
                           sum(count)::BIGINT AS count,
                           sum(squares) AS squares
                    FROM (SELECT side, name, step, sum(total_ns)::DOUBLE AS ns, sum(count) AS count,
                                 sum(squares) AS squares FROM name_times GROUP BY ALL)
                                 GROUP BY ALL"""),
            }

    tables = answers(trace, ("profile", VERSION, scope), ("steps", "counts", "times"), work_out)
    return {name: table.to_pylist() for name, table in tables.items()}


class _Run:
    def __init__(self, trace: StoredTrace, scope: Scope, run: Runner) -> None:
        found = _profile(trace, scope, run)
        self.trace, self.steps = trace, {row["step"]: row for row in found["steps"]}
        self.steady = [row for row in found["steps"] if not row["is_warm_up"]] or found["steps"]
        self.counts = {(row["side"], row["name"]): row["count"] for row in found["counts"]}
        self.times = {(row["side"], row["name"]): row for row in found["times"]}

    def by_step(self, key: tuple[str, str]) -> dict[int, float]:
        row = self.times.get(key, {"steps": [], "times": []})
        pairs = zip(row["steps"], row["times"], strict=True)
        return {step: ns / self.steps[step]["ranks"] for step, ns in pairs if step in self.steps}

    def estimate(self, key: tuple[str, str], has_steps: bool) -> Estimate | None:
        if not (row := self.times.get(key)):
            return None
        if has_steps:
            times = self.by_step(key)
            return _mean([times.get(step["step"], 0.0) for step in self.steady])
        total, count = sum(row["times"]), row["count"]
        spread = max(row["squares"] - total**2 / count, 0) * count / max(count - 1, 1)
        return Estimate(total, spread, count)

    def overall(self, has_steps: bool) -> Estimate:
        """The median step, which one hiccup does not move."""
        if not has_steps:
            return Estimate(int(overview_of(self.trace)["duration_ns"]), 0, 1)
        times = [step["time_ns"] for step in self.steady]
        middle = median(times)
        deviation = 1.4826 * median(abs(each - middle) for each in times)
        return Estimate(middle, math.pi / 2 * deviation**2 / len(times), len(times))


def _mean(values: list[float]) -> Estimate:
    mean = fmean(values)
    squares = math.fsum((each - mean) ** 2 for each in values)
    return Estimate(mean, squares / max(len(values) - 1, 1) / len(values), len(values))


def diff(before: StoredTrace, after: StoredTrace, scope: Scope, run: Runner) -> Tables:
    runs = _Run(before, scope, run), _Run(after, scope, run)
    has_steps = all(each.steps for each in runs)
    measures = {
        "median step" if has_steps else "duration": [each.overall(has_steps) for each in runs]
    }
    if has_steps:  # a cost in every third step leaves the median alone
        measures["mean step"] = [_mean([step["time_ns"] for step in each.steady]) for each in runs]
    overall = [
        {"measure": name} | compare(pair, _OVERALL_ERRORS) for name, pair in measures.items()
    ]
    names, in_steps = [], defaultdict(list)
    for key in sorted(runs[0].times.keys() | runs[1].times.keys()):
        named = {"side": key[0], "name": key[1]}
        names.append(named | compare(each.estimate(key, has_steps) for each in runs))
        first, second = (each.by_step(key) for each in runs)
        for step in first.keys() | second.keys():
            if all(step in each.steps and not each.steps[step]["is_warm_up"] for each in runs):
                in_steps[step].append(
                    (
                        first.get(step, 0) - second.get(step, 0),
                        key,
                        first.get(step),
                        second.get(step),
                    )
                )
    names.sort(key=lambda row: (row["change"] == "same", -row["lost_ns"]))
    step_names = [
        {"step": step, "side": key[0], "name": key[1]}
        | compare(None if ns is None else Estimate(ns, 0, 1) for ns in times)
        for step in sorted(in_steps)
        for gained, key, *times in heapq.nsmallest(_NAMES_PER_STEP, in_steps[step])
        if gained < 0
    ]
    labels = {"side": _TEXT, "name": _TEXT}
    return {
        "overall": table_of(overall, {"measure": _TEXT} | _CHANGE),
        "names": table_of(names, labels | _CHANGE),
        "steps": table_of(_steps(*runs), {"step": _NUMBER} | _CHANGE),
        "step_names": table_of(step_names, {"step": _NUMBER} | labels | _CHANGE),
        "counts": table_of(
            _counts(*runs), labels | {"change": _TEXT, "before": _NUMBER, "after": _NUMBER}
        ),
    }


def _steps(*runs: _Run) -> list[Row]:
    """One step varies as much as the run's steps do."""
    spreads = [each.overall(True) if each.steps else Estimate(0, 0, 1) for each in runs]

    def estimate(run: _Run, usual: Estimate, step: int) -> Estimate | None:
        row = run.steps.get(step)
        return (
            Estimate(row["time_ns"], usual.variance * usual.samples, usual.samples) if row else None
        )

    return [
        {"step": step} | compare(estimate(*pair, step) for pair in zip(runs, spreads, strict=True))
        for step in sorted(runs[0].steps.keys() | runs[1].steps.keys())
    ]


def _counts(before: _Run, after: _Run) -> list[Row]:
    rows = []
    for side, name in sorted(before.counts.keys() | after.counts.keys()):
        first, second = (each.counts.get((side, name), 0) for each in (before, after))
        direction = (
            "unchanged" if first == second else "increased" if second > first else "decreased"
        )
        change = "added" if not first else "removed" if not second else direction
        rows.append(
            {"side": side, "name": name, "change": change, "before": first, "after": second}
        )
    return sorted(rows, key=lambda row: -abs(row["after"] - row["before"]))
