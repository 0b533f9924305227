"""`analyze`: the tables that users get."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from spanloom.analysis import collectives
from spanloom.analysis.answers import Tables, answers
from spanloom.analysis.ascend import sidecars
from spanloom.analysis.catalogue import Runner, run_here
from spanloom.analysis.combined import Combined, combined
from spanloom.analysis.findings import findings
from spanloom.analysis.listing import COMPARED, RANKED_BY, TITLES
from spanloom.analysis.workbook import Scope
from spanloom.model.errors import SettingsError
from spanloom.model.schema import table_of
from spanloom.model.units import suggestion
from spanloom.store.stored import StoredTrace

VERSION = 6
_MOST_STEPS = 100_000


def analyze(
    trace: StoredTrace, names: Sequence[str], scope: Scope, run: Runner = run_here
) -> Tables:
    for name in names:
        if name not in TITLES:
            raise SettingsError(f"there is no analysis {name!r}; {suggestion(name, TITLES)}")

    def work_out() -> Tables:
        with combined(trace, scope, run) as whole:
            whole.load(need for name in names for need in _needs(whole, name))
            return {name: _ACROSS.get(name, _stacked)(whole, name) for name in names}

    numbers = range(len(trace.manifest["sources"]) if "op_statistic" in names else 0)
    read = [path for number in numbers for path in sidecars(trace.origin_of(number))]
    versions = [(str(path), path.stat().st_ctime_ns) for path in read]
    return answers(trace, ("analyze", VERSION, *names, scope, *versions), names, work_out)


def marked_steps(trace: StoredTrace) -> pa.Table:
    """The steps of the rank that has the most, as the program marked them.

    Of two runs that are compared, they are the first's.
    """
    hosts = [each.get("placement", {}).get("host") for each in trace.manifest["sources"]]
    first_later = hosts.index(COMPARED[1]) if COMPARED[1] in hosts else len(hosts)

    def work_out() -> Tables:
        with combined(trace, Scope(), run_here) as whole:
            query = f"""
                SELECT span_id, name, start_ns, duration_ns FROM {whole.table("step_list")}
                WHERE source < {first_later}
                QUALIFY dense_rank() OVER (ORDER BY steps DESC, rank) = 1
                ORDER BY start_ns LIMIT {_MOST_STEPS}"""
            return {"steps": whole.result(query)}

    return answers(trace, ("steps", VERSION), ["steps"], work_out)["steps"]


def _needs(whole: Combined, name: str) -> list[str]:
    across = (
        ["collective_calls", "step_list"] if name in _ACROSS and whole.has_several_ranks else []
    )
    if name == "findings":
        return ["symptoms", "tile_symptoms", *across, *["windows"] * bool(across)]
    if name == "remarks":
        return ["doubts", "steps", "backends", "tiles", *across]
    return ["collective_calls", "step_list"] if name in _ACROSS else [name]


def _stacked(whole: Combined, name: str) -> pa.Table:
    order = f"{RANKED_BY[name]} DESC, " if name in RANKED_BY else ""
    return whole.result(f"SELECT * EXCLUDE (source) FROM {name} ORDER BY {order}rank, rowid")


def _matched(query: str) -> Callable[[Combined, str], pa.Table]:
    def answer(whole: Combined, name: str) -> pa.Table:
        whole.match_collectives()
        return whole.result(query)

    return answer


def _remarks(whole: Combined, name: str) -> pa.Table:
    """What the reader of the other tables must know."""
    (counts,) = whole.rows("""
        FROM (SELECT count(*) AS steps, max(step) FILTER (is_warm_up) + 1 AS warm_up,
                     list(DISTINCT step) FILTER (is_outlier) AS slow FROM steps),
             (SELECT sum(unlaunched) AS unlaunched, sum(activities) AS activities,
                     bool_or(has_warm_up) AS has_warm_up FROM doubts)""")
    said = {}
    if not counts["activities"]:
        if not whole.rows("SELECT rank FROM backends UNION ALL SELECT rank FROM tiles LIMIT 1"):
            said["no_device"] = "The trace has no device work, so only the host's analyses apply."
    elif counts["unlaunched"] * 10 > counts["activities"]:
        said["no_launches"] = (
            f"{counts['unlaunched']:,} of {counts['activities']:,} pieces of device work have no "
            "known launch, so the idle time before them has no known cause."
        )
    if whole.rows("FROM tiles WHERE has_core AND stalled_ns IS NULL LIMIT 1"):
        said["no_stalls"] = (
            "Some tiles traced no stall that is known by name, so their time is not divided."
        )
    if not counts["steps"] and not whole.rows("FROM tiles LIMIT 1"):
        start = "Findings leave out all up to the end of its warm-up span."
        start = start if counts["has_warm_up"] else "Start-up may count too."
        said["no_steps"] = f"The trace has no steps; --step-span names them. {start}"
    if counts["warm_up"]:
        said["warm_up"] = (
            f"Steps before {counts['warm_up']} are warm-up; findings and outliers leave them out."
        )
    if counts["slow"]:
        listed = ", ".join(map(str, sorted(counts["slow"])[:20])) + ", ..." * (
            len(counts["slow"]) > 20
        )
        said["outliers"] = f"Unusually slow steps: {listed}."
    if whole.has_several_ranks:
        whole.match_collectives()
        if unmatched := whole.database.execute(collectives.UNMATCHED).fetchall()[0][0]:
            said["unmatched_collectives"] = (
                f"{unmatched:,} collectives match none on another rank, or their counts differ; "
                "stragglers leave them out."
            )
    rows = [{"kind": kind, "remark": remark} for kind, remark in said.items()]
    return table_of(rows, {"kind": pa.string(), "remark": pa.string()})


_ACROSS: dict[str, Callable[[Combined, str], pa.Table]] = {
    "findings": lambda whole, _: findings(whole),
    "collectives": _matched(collectives.BANDWIDTH),
    "stragglers": _matched(collectives.STRAGGLERS.format(late="late")),
    "late_collectives": _matched(collectives.LATE),
    "remarks": _remarks,
}
