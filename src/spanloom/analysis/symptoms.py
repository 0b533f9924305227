"""What costs one source's devices time, past the warm-up. `findings.py` ranks and words them.

Evidence is gathered only for what passes its threshold, so a healthy trace is quick.
"""

from collections.abc import Callable

from spanloom.analysis.charges import charged, is_operator
from spanloom.analysis.devices import breakdown, copies, gaps
from spanloom.analysis.enclosing import enclosing
from spanloom.analysis.intervals import unions
from spanloom.analysis.work import (
    host_spans,
    marked_steps,
    named,
    spans_that_are,
    steady,
    steps_in_scope,
    waits,
    warm_up_ends,
    with_step,
    work,
)
from spanloom.analysis.workbook import Row, Workbook, table
from spanloom.model import engine
from spanloom.model.labels import shortened
from spanloom.model.units import duration

# As shares of the window.
THRESHOLDS = {
    "data_loader": 0.02,
    "blocking_sync": 0.02,
    "host_bound": 0.10,
    "exposed_communication": 0.05,
    "straggler": 0.05,
    "tiny_kernels": 0.05,
    "slow_copies": 0.02,
    "tile_bottleneck": 0.10,
    "tile_starved": 0.10,
    "tile_blocked": 0.10,
    "tile_stalled": 0.10,
    "tile_stuck": 0.50,
    "tile_conflicts": 0.05,
}
_TINY_NS, _MANY = 10_000, 100
_TRANSFER = "direction IN ('HtoD', 'DtoH')"
_TOP, _SAMPLES = 3, 50_000


def _loads(book: Workbook) -> str:
    loads = spans_that_are(book, "loader")
    if book.has(marked_steps(book)):  # the window is then the steps' time
        timed = f"(FROM {steps_in_scope(book)} WHERE time_ns IS NOT NULL)"
        return f"(FROM {with_step(book, loads, 'start_ns')} SEMI JOIN {timed} USING (rank, step))"
    return host_spans(book, loads)


@table
def costs(book: Workbook) -> str:
    """Each kind's cost on each device, and its worst stretch. A rank with no device has ''."""
    rows = work(book)
    hidden = unions(
        rows,
        "rank, device",
        kernels="type <> 'memory'",
        either=f"(type <> 'memory' OR {_TRANSFER})",
    )
    tiny = f"(FROM {rows} WHERE type = 'compute' AND end_ns - start_ns < {_TINY_NS})"
    worst = "arg_max(struct_pack(start_ns, end_ns, track_id), ({}, -start_ns))".format
    longest = worst("end_ns - start_ns")
    parts = [
        f"""SELECT '{kind}' AS kind, rank, device, sum({column}) AS cost_ns,
            {worst(column)} AS worst
            FROM {gaps(book)} GROUP BY rank, device"""
        for kind, column in (
            ("data_loader", "loader_ns"),
            ("blocking_sync", "sync_ns"),
            ("host_bound", "host_ns"),
        )
    ]
    parts += [
        f"""SELECT 'exposed_communication', rank, device, communication_ns - overlap_ns, worst
            FROM {breakdown(book)} JOIN (SELECT rank, device, {longest} AS worst FROM {rows}
                  WHERE type = 'communication' GROUP BY rank, device) USING (rank, device)""",
        f"""SELECT 'tiny_kernels', rank, device, sum(end_ns - start_ns + coalesce(short_ns, 0)),
            {longest}
            FROM {tiny} LEFT JOIN (SELECT span_id, short_ns FROM {gaps(book)}) USING (span_id)
            GROUP BY rank, device HAVING count(*) >= {_MANY}""",
        f"""SELECT 'slow_copies', rank, device, either - kernels, worst
            FROM ({hidden}) JOIN (SELECT rank, device, {longest} AS worst FROM {rows}
                  WHERE {_TRANSFER} GROUP BY rank, device) USING (rank, device)""",
        f"""SELECT 'data_loader', rank, '', loading, worst
            FROM ({unions(_loads(book), "rank", loading="true")})
            JOIN (SELECT rank, {longest} AS worst FROM {_loads(book)} GROUP BY rank)
                USING (rank)""",
    ]
    return f"""SELECT kind, rank, device, cost_ns::BIGINT AS cost_ns, window_ns, unnest(worst)
               FROM ({" UNION ALL ".join(parts)}) JOIN {_windows(book)} USING (rank, device)"""


@table
def _windows(book: Workbook) -> str:
    """Without a device, the steps' time; or else from the first span to the last."""
    spans = spans_that_are(book, "loader", "host_communication", "operator", "annotation")
    on_hosts = (
        f"SELECT rank, sum(time_ns)::BIGINT AS window_ns FROM {steps_in_scope(book)} GROUP BY rank"
    )
    if not book.has(f"({on_hosts})") and not book.has(breakdown(book)):
        on_hosts = f"""SELECT rank, max(end_ns) - min(start_ns) AS window_ns
                       FROM {host_spans(book, spans)} GROUP BY rank"""
    return f"""SELECT rank, device, window_ns FROM {breakdown(book)} UNION ALL
               SELECT rank, '', window_ns FROM ({on_hosts}) ANTI JOIN {breakdown(book)}
                      USING (rank)"""


@table
def doubts(book: Workbook) -> str:
    """What the remarks need."""
    return f"""
        SELECT rank, count(*) FILTER (launch_ns IS NULL) AS unlaunched, count(*) AS activities,
               rank IN (SELECT rank FROM {warm_up_ends(book)}) AS has_warm_up
        FROM {work(book)} GROUP BY rank"""


def windows(book: Workbook) -> str:
    return _windows(steady(book))


def _top(book: Workbook, rows: str, amount: str) -> str:
    """The names with the most of `amount`, in words."""
    found = book.rows(f"""SELECT name, sum({amount})::BIGINT AS ns FROM {rows} GROUP BY name
                          HAVING ns > 0 ORDER BY ns DESC, name LIMIT {_TOP}""")
    return ", ".join(f"{shortened(row['name'])} ({duration(row['ns'])})" for row in found)


def _loader(book: Workbook, own: str) -> str:
    if not book.has(f"{breakdown(book)} WHERE {own}"):
        (row,) = book.rows(f"""SELECT count(*) AS count, max(end_ns - start_ns) AS most
                               FROM (SELECT * REPLACE ('' AS device) FROM {_loads(book)})
                               WHERE {own}""")
        return f"{row['count']:,} waits for a batch, the longest {duration(row['most'])}."
    steps = f"""(SELECT coalesce('step ' || step, 'outside steps') AS name, loader_ns
                 FROM {gaps(book)} WHERE {own})"""
    return f"Worst: {_top(book, steps, 'loader_ns')}."


def _around(book: Workbook, moments: str, otherwise: str) -> str:
    """`moments` with the `name` of the operator or user span that holds each."""
    found = enclosing(
        book,
        f"(SELECT id, track_id, time_ns FROM {moments})",
        operator_id=is_operator(book),
        user_id=f"{book.is_a('annotation')} AND {book.is_no('step')}",
    )
    held = f"""(SELECT ns, coalesce(operator_id, user_id, {otherwise}) AS holder
                FROM {moments} LEFT JOIN {found} USING (id))"""
    return f"""(FROM {named(book, held, "holder")} UNION ALL
                SELECT *, 'outside any operator or span' FROM {held} WHERE holder IS NULL)"""


def _sync(book: Workbook, own: str) -> str:
    calls = f"""(
        SELECT wait_id AS id, w.track_id, w.start_ns AS time_ns, sum(sync_ns) AS ns
        FROM (FROM {gaps(book)} WHERE {own} AND sync_ns > 0)
        JOIN (SELECT DISTINCT span_id, track_id, start_ns FROM {waits(book)}) w
          ON w.span_id = wait_id
        GROUP BY ALL)"""
    (row,) = book.rows(f"SELECT count(*) AS count FROM {calls}")
    places = _top(book, _around(book, calls, "id"), "ns")
    return f"{row['count']:,} blocking calls let it run dry, in {places}."


def _host(book: Workbook, own: str) -> str:
    """Sampled evenly over the starved time, since one gap can hold many operators."""
    samples = f"""(
        SELECT at_ns // stride AS id, track_id, fed_ns - (total_ns - at_ns) AS time_ns, stride AS ns
        FROM (SELECT *, unnest(range((total_ns - host_ns + stride - 1) // stride * stride,
                                     total_ns, stride)) AS at_ns
              FROM (SELECT track_id, fed_ns, host_ns,
                           (sum(host_ns) OVER (ORDER BY start_ns))::BIGINT AS total_ns,
                           (sum(host_ns) OVER () // {_SAMPLES} + 1)::BIGINT AS stride
                    FROM {gaps(book)} WHERE {own} AND host_ns > 0)))"""
    return f"In those gaps the host was mostly: {_top(book, _around(book, samples, 'NULL'), 'ns')}."


def _communication(book: Workbook, own: str) -> str:
    rows = named(book, f"(FROM {work(book)} WHERE {own} AND type = 'communication')")
    return f"Longest in all: {_top(book, rows, 'end_ns - start_ns')}."


def _tiny(book: Workbook, own: str) -> str:
    tiny = f"(FROM {charged(book)} WHERE {own} AND type = 'compute' AND device_ns < {_TINY_NS})"
    (row,) = book.rows(f"SELECT count(*) AS count FROM {tiny}")
    sources = _top(book, named(book, tiny, "operator_id"), "device_ns")
    return f"{row['count']:,} kernels under 10 us{f', most from {sources}' if sources else ''}."


def _copies(book: Workbook, own: str) -> str:
    def said(row: Row) -> str:
        size = f", {row['total_bytes'] / 1e6:,.1f} MB" if row["total_bytes"] else ""
        rate = f" at {row['gb_per_s']} GB/s" if row["gb_per_s"] else ""
        kind = " ".join(filter(None, [row["memory"], row["direction"]]))
        return f"{row['count']:,} {kind}{size}{rate} ({duration(row['total_ns'])})"

    rows = book.rows(
        f"FROM {copies(book)} WHERE {own} AND {_TRANSFER} ORDER BY total_ns DESC LIMIT {_TOP}"
    )
    return "; ".join(map(said, rows)) + "."


_EVIDENCE: dict[str, Callable[[Workbook, str], str]] = {
    "data_loader": _loader,
    "blocking_sync": _sync,
    "host_bound": _host,
    "exposed_communication": _communication,
    "tiny_kernels": _tiny,
    "slow_copies": _copies,
}


@table
def symptoms(book: Workbook) -> str:
    book, cases = steady(book), ["WHEN false THEN ''"]
    limits = " ".join(f"WHEN '{kind}' THEN {share}" for kind, share in THRESHOLDS.items())
    serious = f"(FROM {costs(book)} WHERE cost_ns > window_ns * CASE kind {limits} END)"
    for row in book.rows(f"FROM {serious}"):
        own = f"rank = {row['rank']} AND device = {engine.literal(row['device'])}"
        evidence = _EVIDENCE[row["kind"]](book, own).replace("\0", "")
        cases.append(f"WHEN {own} AND kind = '{row['kind']}' THEN {engine.literal(evidence)}")
    return f"SELECT *, CASE {' '.join(cases)} END AS evidence FROM {serious}"
