"""AI Engine tiles: running and stalled, their calls and traffic, and which one sets the pace.

A tile is judged from its first call to its last, since it waits before and after them by design.
"""

import pyarrow as pa

from spanloom.analysis.intervals import unions
from spanloom.analysis.work import LONGEST_NS, TIMES, places
from spanloom.analysis.workbook import MOST_ROWS, Row, Workbook, shared
from spanloom.model.schema import table_of
from spanloom.model.units import duration

_CAUSES = ("memory", "stream", "cascade", "lock")
_TEXT, _NUMBER = pa.string(), pa.int64()
_SYMPTOMS = {"kind": _TEXT, "rank": pa.int32(), "device": _TEXT, "evidence": _TEXT} | dict.fromkeys(
    ("cost_ns", "window_ns", "start_ns", "end_ns", "track_id"), _NUMBER
)
_TELLING = 0.25  # the share of a tile's waits that one side must explain


@shared
def lanes(book: Workbook) -> str:
    return f"""
        SELECT track_id, rank, pid AS tile, thread AS lane, {book.fact("stall")}::VARCHAR AS stall,
               {book.fact("side")}::VARCHAR AS side
        FROM {places(book)} WHERE regexp_matches(pid, '^(\\d+:)?\\d{{1,3}},\\d{{1,2}}$')"""


def _spans(book: Workbook, *roles: str, columns: str = "NULL AS nothing") -> str:
    return f"""(
        FROM (SELECT span_id, track_id, {TIMES}, {columns} FROM {book.spans}
              WHERE {book.is_a(*roles)} AND duration_ns < {LONGEST_NS})
        JOIN {lanes(book)} USING (track_id))"""


@shared
def periods(book: Workbook) -> str:
    """`window_ns` leaves out what an overrun lost."""
    return f"""
        WITH called AS (
            SELECT rank, tile, min(start_ns) AS from_ns, max(end_ns) AS to_ns, count(*) AS calls
            FROM {_spans(book, "tile_call")} GROUP BY rank, tile),
        units AS (
            SELECT rank, tile, track_id, calls, regexp_matches(lane, '^(core|memory):') AS has_core,
                   coalesce(from_ns, min(start_ns)) AS first_ns,
                   coalesce(to_ns, max(end_ns)) AS last_ns,
                   sum(greatest(0, least(end_ns, to_ns) - greatest(start_ns, from_ns))) AS ns
            FROM {_spans(book, "tile_window")} LEFT JOIN called USING (rank, tile)
            GROUP BY rank, tile, track_id, lane, calls, from_ns, to_ns)
        SELECT rank, tile, min(track_id) AS track_id, calls, bool_or(has_core) AS has_core,
               min(first_ns) AS from_ns, max(last_ns) AS to_ns, max(ns)::BIGINT AS window_ns
        FROM units GROUP BY rank, tile, calls"""


def _judged(book: Workbook, *roles: str) -> str:
    """The spans, cut to their tile's period."""
    return f"""(
        SELECT rank, tile, lane, stall, side, span_id, s.track_id, window_ns,
               greatest(start_ns, from_ns) AS start_ns, least(end_ns, to_ns) AS end_ns
        FROM {_spans(book, *roles)} s JOIN {periods(book)} USING (rank, tile)
        WHERE s.start_ns < to_ns AND s.end_ns > from_ns)"""


@shared
def tile_traffic(book: Workbook) -> str:
    return f"""
        SELECT rank, tile, lane, count(*) AS count, sum(end_ns - start_ns)::BIGINT AS active_ns,
               active_ns / nullif(window_ns, 0) AS active_share, track_id
        FROM {_judged(book, "tile_traffic")} GROUP BY rank, tile, lane, track_id, window_ns
        ORDER BY active_ns DESC, track_id LIMIT {MOST_ROWS}"""


@shared
def tiles(book: Workbook) -> str:
    """A stall that was not traced is null."""
    stalls = _judged(book, "tile_stall")
    by_cause = ", ".join(
        f"max(coalesce(ns, 0)) FILTER (stall = '{cause}')::BIGINT AS {cause}_stall_ns"
        for cause in _CAUSES
    )
    return f"""
        WITH causes AS (
            SELECT rank, tile, {by_cause} FROM {lanes(book)} LEFT JOIN (
                SELECT track_id, sum(end_ns - start_ns) AS ns FROM {stalls} GROUP BY track_id)
            USING (track_id) WHERE stall IS NOT NULL GROUP BY rank, tile),
        moving AS (
            SELECT rank, tile, max(active_share) AS moving_share FROM {tile_traffic(book)}
            WHERE regexp_matches(lane, '(?i)PORT_RUNNING|\\d_(TASK|BD)$') GROUP BY rank, tile),
        stalled AS (
            SELECT causes.*, coalesce(ns, 0) AS stalled_ns
            FROM causes LEFT JOIN ({unions(stalls, "rank, tile", ns="true")}) USING (rank, tile))
        SELECT rank, tile, regexp_extract(tile, '(\\d+),', 1)::INTEGER AS "column",
               split_part(tile, ',', 2)::INTEGER AS "row", calls, window_ns,
               window_ns - stalled_ns AS running_ns, stalled_ns, COLUMNS('_stall_ns$'),
               if(has_core, running_ns / nullif(window_ns, 0), moving_share) AS busy_share,
               has_core, track_id
        FROM {periods(book)} LEFT JOIN stalled USING (rank, tile)
        LEFT JOIN moving USING (rank, tile)
        ORDER BY has_core DESC, busy_share DESC NULLS LAST, "column", "row", tile"""


@shared
def kernel_calls(book: Workbook) -> str:
    calls = _spans(book, "tile_call", columns=f"name, {book.fact('cycles')}::BIGINT AS cycles")
    return f"""
        SELECT rank, tile, name, count(*) AS count, sum(end_ns - start_ns)::BIGINT AS total_ns,
               sum(cycles)::BIGINT AS total_cycles, min(cycles) AS min_cycles,
               total_cycles // count AS mean_cycles, max(cycles) AS max_cycles,
               arg_max(span_id, (cycles, -span_id)) AS span_id
        FROM {calls} GROUP BY rank, tile, name
        ORDER BY total_ns DESC, tile, name LIMIT {MOST_ROWS}"""


@shared
def tile_symptoms(book: Workbook) -> str:
    """The busiest tile sets the pace. If it waits too, the cause is before or after it."""
    found: list[Row] = []
    for rank in book.rows(f"SELECT DISTINCT rank FROM {lanes(book)}"):
        of_rank = f"FROM {tiles(book)} WHERE rank = {rank['rank']} AND running_ns IS NOT NULL"
        if cores := book.rows(f"{of_rank} AND window_ns > 0 ORDER BY rowid"):
            # One that was never called may be spinning, or unused.
            busiest, *others = [core for core in cores if core["calls"]] or cores
            about = busiest | {"device": f"AIE tile {busiest['tile']}"}
            found += [about | symptom for symptom in _symptoms(book, busiest, others)]
    return f"FROM {book.add(table_of(found, _SYMPTOMS))}"


def _symptoms(book: Workbook, tile: Row, others: list[Row]) -> list[Row]:
    own = f"rank = {tile['rank']} AND tile = '{tile['tile']}'"
    rows = f"(FROM {_judged(book, 'tile_stall', 'tile_traffic')} WHERE {own})"

    def longest(holds: str) -> Row:
        query = f"""SELECT start_ns, end_ns, track_id FROM {rows} WHERE {holds}
                    ORDER BY end_ns - start_ns DESC, span_id LIMIT 1"""
        return next(iter(book.rows(query)), {})

    runs = f"It runs {tile['busy_share']:.0%} of the time"
    found = []
    if conflicts_ns := tile["memory_stall_ns"]:
        said = f"{runs}, and has memory stalls for {duration(conflicts_ns)}."
        found.append({"kind": "tile_conflicts", "cost_ns": conflicts_ns, "evidence": said})
        found[-1] |= longest("stall = 'memory'")
    waits = "stall <> 'memory'"
    sets = {"waits": waits} | {side: f"side = '{side}'" for side in ("input", "output")}
    sets |= {f"or_{side}": f"({waits} OR {sets[side]})" for side in ("input", "output")}
    telling = f"(FROM {rows} WHERE {waits} OR side IS NOT NULL)"
    for ns in book.rows(unions(telling, "tile", **sets)):
        late, held = (
            (ns["waits"] + ns[side] - ns[f"or_{side}"]) / max(ns["waits"], 1)
            for side in ("input", "output")
        )
        causes = ", ".join(
            f"{duration(tile[f'{cause}_stall_ns'])} on {cause}s"
            for cause in _CAUSES[1:]
            if tile[f"{cause}_stall_ns"]
        )
        kind, said = "tile_stalled", f"{runs}, and waits {causes or duration(ns['waits'])}."
        if max(late, held) > _TELLING and max(late, held) > 1.5 * min(late, held):
            kind = "tile_starved" if late > held else "tile_blocked"
        if late or held:
            said += (
                f" Its input was empty or still arriving for {late:.0%} of those waits, and its"
                f" output held up or still leaving for {held:.0%}."
            )
        found.append({"kind": kind, "cost_ns": ns["waits"], "evidence": said} | longest(waits))
    if others:
        usual = sum(other["busy_share"] for other in others) / len(others)
        said = f"{runs}, and the {len(others):,} other traced tiles a mean of {usual:.0%}."
        lead_ns = round((tile["busy_share"] - usual) * tile["window_ns"])
        if lead_ns > tile["stalled_ns"] - (conflicts_ns or 0):  # else its own waits matter more
            found.append({"kind": "tile_bottleneck", "cost_ns": lead_ns, "evidence": said})
    return found
