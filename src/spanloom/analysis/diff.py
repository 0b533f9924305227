"""What changed between two runs, with noise told from change.

With steps on both sides, times are means for one step of one rank, past the warm-up, and the
noise is their spread from step to step. Otherwise they are totals, and it is that among calls.
"""

import math
from statistics import fmean, median
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from spanloom.analysis.analyze import VERSION
from spanloom.analysis.answers import Tables, answers
from spanloom.analysis.catalogue import Runner
from spanloom.analysis.combined import combined
from spanloom.analysis.summary import overview_of
from spanloom.analysis.workbook import Scope
from spanloom.model import engine
from spanloom.model.schema import table_of
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    import duckdb

_LEAST_SHARE, _LONE_SHARE = 0.02, 0.10  # the least change that counts; and with nothing to go by
_MOST_EXCUSED = 0.5  # however rough the steps, a run that much slower is slower
_NAMES_PER_STEP, _OVERALL_ERRORS = 3, 2
# Student's t at 99%, two-sided, by degrees of freedom; past these it is near enough the last.
_T = (63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05, 3.0)
_MEMORY_BYTES = 512 << 20
_RUNS = ("before", "after")
_PROFILE = {
    "steps": """
        SELECT step, max(time_ns) AS time_ns, bool_or(is_warm_up) AS is_warm_up,
               count(DISTINCT coalesce(rank, -1)) AS ranks
        FROM steps WHERE time_ns IS NOT NULL GROUP BY step ORDER BY step""",
    "inferences": "SELECT count, p50_ns, p90_ns FROM inferences",
    "name_counts": "SELECT side, name, count FROM name_counts",
    "name_times": "SELECT side, name, step, count, total_ns, squares FROM name_times",
}


class Estimate(NamedTuple):
    ns: float
    variance: float  # of `ns` itself
    samples: int


def _for_both(columns: str) -> str:
    """SQL in which `RUN` stands for each run's name in turn."""
    return ", ".join(columns.replace("RUN", run) for run in _RUNS)


def _compared(rows: str, labels: str, errors: float | None = None) -> str:
    """By Welch's test, which is strict since there are many names; or by so many `errors`.

    `rows` has the fields of an `Estimate` for each run, such as `before_ns`, or nulls.
    """
    spreads = _for_both("if(RUN_samples > 1, RUN_variance, 0) AS RUN_spread")
    freedom = """spread ** 2 / (before_spread ** 2 / greatest(before_samples - 1, 1)
                                + after_spread ** 2 / greatest(after_samples - 1, 1))"""
    noise = (
        f"({list(_T)}::DOUBLE[])[least(greatest(({freedom})::BIGINT, 1), {len(_T)})] * sqrt(spread)"
    )
    if errors:
        noise = f"least({errors} * sqrt(spread), {_MOST_EXCUSED} * first)"
    return f"""
        SELECT {labels},
               CASE WHEN is_added THEN 'added' WHEN is_removed THEN 'removed'
                    WHEN abs(lost) <= if(noise IS NULL, {_LONE_SHARE} * first,
                                         greatest(noise, {_LEAST_SHARE} * first)) THEN 'same'
                    WHEN lost > 0 THEN 'slower' ELSE 'faster' END AS change,
               first::BIGINT AS before_ns, second::BIGINT AS after_ns, lost::BIGINT AS lost_ns,
               CASE WHEN first = 0 THEN NULL WHEN lost = 0 THEN 0
                    ELSE printf('%.4f', lost / first)::DOUBLE END AS lost_share,
               noise::BIGINT AS noise_ns
        FROM (SELECT {labels}, before_ns IS NULL AS is_added, after_ns IS NULL AS is_removed,
                     coalesce(before_ns, 0) AS first, coalesce(after_ns, 0) AS second,
                     second - first AS lost, {spreads}, before_spread + after_spread AS spread,
                     CASE WHEN is_added OR is_removed OR greatest(before_samples, after_samples) < 2
                          THEN NULL WHEN spread = 0 THEN 0 ELSE {noise} END AS noise
              FROM {rows})"""


class _Run:
    def __init__(self, trace: StoredTrace, scope: Scope, run: Runner, needs: list[str]) -> None:
        def work_out() -> Tables:
            with combined(trace, scope, run) as whole:
                whole.load(needs)
                return {name: whole.result(_PROFILE[name]) for name in needs}

        self.trace = trace
        self.tables = answers(trace, ("compared", VERSION, scope, *needs), needs, work_out)
        steps = self.tables["steps"].to_pylist()
        self.steps = {row["step"]: row for row in steps}
        self.steady = [row for row in steps if not row["is_warm_up"]] or steps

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


def _latency(row: dict[str, int]) -> Estimate:
    deviation = (row["p90_ns"] - row["p50_ns"]) / 1.2816
    return Estimate(row["p50_ns"], math.pi / 2 * deviation**2 / row["count"], row["count"])


def diff(
    before: StoredTrace, after: StoredTrace, scope: Scope, run: Runner, *, is_brief: bool
) -> Tables:
    needs = [name for name in _PROFILE if not (is_brief and name == "name_counts")]
    runs = _Run(before, scope, run, needs), _Run(after, scope, run, needs)
    has_steps = all(each.steps for each in runs)
    measures: dict[object, list[Estimate | None]] = {
        "median step" if has_steps else "duration": [each.overall(has_steps) for each in runs]
    }
    if has_steps:  # a cost in every third step leaves the median alone
        measures["mean step"] = [_mean([step["time_ns"] for step in each.steady]) for each in runs]
    networks = [each.tables["inferences"].to_pylist() for each in runs]
    if len(networks[0]) == len(networks[1]) > has_steps:
        for number, pair in enumerate(zip(*networks, strict=True), 1):
            measures[f"median inference of network {number}"] = list(map(_latency, pair))
    with engine.scratch(after.name, _MEMORY_BYTES) as (database, _):
        for name in needs:
            for label, each in zip(_RUNS, runs, strict=True):
                rows = engine.as_stream(each.tables.pop(name))
                database.from_arrow(rows).create_view(f"{label}_{name}")
            both = (f"SELECT *, '{label}' AS run FROM {label}_{name}" for label in _RUNS)
            database.execute(f"CREATE VIEW {name} AS {' UNION ALL '.join(both)}")
        _add(database, "measures", pa.field("measure", pa.string()), measures)
        _add(database, "step_times", pa.field("step", pa.int64()), _steps(*runs))
        database.execute(_by_step(has_steps))
        names = _means(*runs) if has_steps else _totals()
        queries = {
            "overall": _compared("measures", "measure", _OVERALL_ERRORS),
            "names": f"""FROM ({_compared(names, "side, name")})
                         WHERE change <> 'same' OR NOT {is_brief}
                         ORDER BY change = 'same', lost_ns DESC, side, name""",
            "steps": _compared("step_times", "step"),
        }
        if not is_brief:
            queries |= {"step_names": _step_names(), "counts": _counts()}
        return {name: database.sql(query).to_arrow_table() for name, query in queries.items()}


def _add(
    database: "duckdb.DuckDBPyConnection",
    name: str,
    label: pa.Field,
    pairs: dict[object, list[Estimate | None]],
) -> None:
    kinds = dict(zip(Estimate._fields, (pa.float64(), pa.float64(), pa.int64()), strict=True))
    columns = {f"{run}_{field}": kind for run in _RUNS for field, kind in kinds.items()}
    rows = [
        {label.name: key}
        | dict(zip(columns, (*(first or [None] * 3), *(second or [None] * 3)), strict=True))
        for key, (first, second) in pairs.items()
    ]
    table = table_of(rows, {label.name: label.type} | columns)
    database.from_arrow(engine.as_stream(table)).create(name)


def _steps(*runs: _Run) -> dict[object, list[Estimate | None]]:
    """One step varies as much as the run's steps do."""
    spreads = [each.overall(True) if each.steps else Estimate(0, 0, 1) for each in runs]

    def estimate(run: _Run, usual: Estimate, step: int) -> Estimate | None:
        row = run.steps.get(step)
        return (
            Estimate(row["time_ns"], usual.variance * usual.samples, usual.samples) if row else None
        )

    return {
        step: [estimate(*pair, step) for pair in zip(runs, spreads, strict=True)]
        for step in sorted(runs[0].steps.keys() | runs[1].steps.keys())
    }


def _by_step(has_steps: bool) -> str:
    """Each name's time in each step, on a mean rank. It is steady unless all are warm-up."""
    flags = """bool_or(is_warm_up) FILTER (run = 'RUN') AS RUN_is_warm_up,
               bool_or(is_steady) FILTER (run = 'RUN') AS RUN_is_steady,
               max(ranks) FILTER (run = 'RUN') AS RUN_ranks"""
    sums = "(sum(total_ns) FILTER (run = 'RUN'))::DOUBLE AS RUN_total"
    return f"""
        CREATE TABLE by_step AS
        SELECT *, {_for_both("RUN_total / RUN_ranks AS RUN_ns")}
        FROM (SELECT side, name, step, {_for_both(sums)} FROM name_times
              WHERE {has_steps} GROUP BY ALL)
        LEFT JOIN (
            SELECT step, {_for_both(flags)}
            FROM (SELECT *, NOT is_warm_up OR bool_and(is_warm_up) OVER (PARTITION BY run)
                            AS is_steady FROM steps) GROUP BY step) USING (step)"""


def _means(*runs: _Run) -> str:
    """A name that a step lacks took no time in it."""
    sums = """count(RUN_total) > 0 AS RUN_has, count(RUN_ns) FILTER (RUN_is_steady) AS RUN_found,
              coalesce(fsum(RUN_ns) FILTER (RUN_is_steady), 0) AS RUN_sum,
              coalesce(var_pop(RUN_ns) FILTER (RUN_is_steady), 0) AS RUN_among"""
    counts = (f"{len(each.steady)} AS {run}_samples" for run, each in zip(_RUNS, runs, strict=True))
    estimates = """
        if(RUN_has, RUN_sum / RUN_samples, NULL) AS RUN_ns,
        (RUN_found * (RUN_among + (RUN_sum / greatest(RUN_found, 1) - RUN_ns) ** 2)
         + (RUN_samples - RUN_found) * RUN_ns ** 2)
        / greatest(RUN_samples - 1, 1) / RUN_samples AS RUN_variance"""
    return f"""(SELECT *, {_for_both(estimates)} FROM (
        SELECT side, name, {_for_both(sums)}, {", ".join(counts)}
        FROM by_step GROUP BY side, name))"""


def _totals() -> str:
    sums = """sum(if(run = 'RUN', total_ns, NULL))::DOUBLE AS RUN_ns,
              sum(if(run = 'RUN', count, 0))::BIGINT AS RUN_samples,
              sum(if(run = 'RUN', squares, 0)) AS RUN_squares"""
    variance = """greatest(RUN_squares - RUN_ns * RUN_ns / RUN_samples, 0) * RUN_samples
                  / greatest(RUN_samples - 1, 1) AS RUN_variance"""
    return f"""(SELECT *, {_for_both(variance)}
                FROM (SELECT side, name, {_for_both(sums)} FROM name_times GROUP BY ALL))"""


def _step_names() -> str:
    worst = f"""(
        SELECT *, {_for_both("0 AS RUN_variance, 1 AS RUN_samples")},
               row_number() OVER (PARTITION BY step ORDER BY gained, side, name) AS place
        FROM (SELECT *, coalesce(before_ns, 0) - coalesce(after_ns, 0) AS gained FROM by_step)
        WHERE NOT before_is_warm_up AND NOT after_is_warm_up AND gained < 0
        QUALIFY place <= {_NAMES_PER_STEP})"""
    compared = _compared(worst, "step, side, name, place")
    return f"SELECT * EXCLUDE (place) FROM ({compared}) ORDER BY step, place"


def _counts() -> str:
    sums = "sum(if(run = 'RUN', count, 0))::BIGINT AS RUN"
    return f"""
        SELECT side, name,
               CASE WHEN before = 0 THEN 'added' WHEN after = 0 THEN 'removed'
                    WHEN after > before THEN 'increased' WHEN after < before THEN 'decreased'
                    ELSE 'unchanged' END AS change, before, after
        FROM (SELECT side, name, {_for_both(sums)} FROM name_counts GROUP BY ALL)
        ORDER BY abs(after - before) DESC, side, name"""
