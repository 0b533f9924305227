"""Inferences and the workloads within them: by layer, by backend, their latency, and the gaps."""

from spanloom.analysis.work import host_spans, spans_that_are
from spanloom.analysis.workbook import MOST_ROWS, Workbook, table

_SPREAD = """count(*) AS count, sum(ns)::BIGINT AS total_ns, total_ns // count AS mean_ns,
             quantile_disc(ns, 0.5) AS p50_ns, quantile_disc(ns, 0.99) AS p99_ns,
             max(ns) AS max_ns"""
_SHARE = "total_ns / nullif(sum(total_ns) OVER (PARTITION BY rank), 0) AS time_share"


def _timed(book: Workbook, role: str) -> str:
    facts = (f"{book.fact(name)} AS {name}" for name in ("backend", "network"))
    columns = f"name, duration_ns AS ns, {', '.join(facts)}"
    return host_spans(book, spans_that_are(book, role, columns=columns))


@table
def workloads(book: Workbook) -> str:
    return f"""
        SELECT w.* EXCLUDE (network), if(w.end_ns <= r.end_ns, r.span_id, NULL) AS run, r.network,
               r.start_ns AS from_ns, r.end_ns AS to_ns
        FROM {_timed(book, "workload")} w
        ASOF LEFT JOIN {runs(book)} r USING (track_id, start_ns)"""


@table
def layers(book: Workbook) -> str:
    return f"""SELECT rank, name, backend, network, {_SPREAD}, {_SHARE} FROM {workloads(book)}
               GROUP BY rank, name, backend, network
               ORDER BY total_ns DESC, name, backend, network LIMIT {MOST_ROWS}"""


@table
def backends(book: Workbook) -> str:
    return f"""
        SELECT rank, coalesce(backend, '(not named)') AS backend, count(DISTINCT name) AS layers,
               count(*) AS count, sum(ns)::BIGINT AS total_ns, {_SHARE}
        FROM {workloads(book)} GROUP BY 1, 2 ORDER BY total_ns DESC, 2"""


@table
def runs(book: Workbook) -> str:
    return f"FROM {_timed(book, 'inference')}"


@table
def inferences(book: Workbook) -> str:
    return f"""
        SELECT rank, pid, network, count(*) AS count, sum(ns)::BIGINT // count AS mean_ns,
               min(ns) AS min_ns, quantile_disc(ns, 0.5) AS p50_ns,
               quantile_disc(ns, 0.9) AS p90_ns, quantile_disc(ns, 0.99) AS p99_ns,
               max(ns) AS max_ns, arg_max(span_id, ns) AS span_id
        FROM {runs(book)} JOIN (SELECT track_id, pid FROM all_tracks) USING (track_id)
        GROUP BY rank, pid, network ORDER BY rank, min(start_ns), pid, network LIMIT {MOST_ROWS}"""


@table
def workload_gaps(book: Workbook) -> str:
    """Within an inference, the time before each workload, and after the last."""
    return f"""
        WITH placed AS (FROM {workloads(book)} WHERE run IS NOT NULL),
        gaps AS (
            SELECT rank, lag(name, 1, '(start)') OVER turn AS after, name AS before,
                   greatest(start_ns - lag(end_ns, 1, from_ns) OVER turn, 0) AS ns
            FROM placed WINDOW turn AS (PARTITION BY run ORDER BY start_ns, end_ns)
            UNION ALL SELECT rank, arg_max(name, end_ns), '(end)', to_ns - max(end_ns)
            FROM placed GROUP BY rank, run, to_ns)
        SELECT rank, after, before, {_SPREAD} FROM gaps GROUP BY rank, after, before
        ORDER BY total_ns DESC, after, before LIMIT {MOST_ROWS}"""
