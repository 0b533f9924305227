"""AI Engine tiles: running and stalled, their calls and traffic, and which one sets the pace.

A tile is judged from its first call to its last, since it waits before and after them by design.
"""

import pyarrow as pa

from spanloom.analysis.intervals import unions
from spanloom.analysis.symptoms import THRESHOLDS
from spanloom.analysis.work import LONGEST_NS, TIMES, places
from spanloom.analysis.workbook import MOST_ROWS, Row, Workbook, shared
from spanloom.model.schema import table_of
from spanloom.model.units import duration

_CAUSES = ("memory", "stream", "cascade", "lock")
_TEXT, _NUMBER = pa.string(), pa.int64()
_SYMPTOMS = {"kind": _TEXT, "rank": pa.int32(), "device": _TEXT, "evidence": _TEXT} | dict.fromkeys(
    ("cost_ns", "window_ns", "start_ns", "end_ns", "track_id"), _NUMBER
)
_BRIEF = 0.1  # of the longest tile's time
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
def stretches(book: Workbook) -> str:
    """What is judged of each time that a tile was traced: an overrun or a new run begins another.

    A last call that never returned lasts to the end, from `stuck_ns`. One that holds others is
    only the loop around them.
    """
    module = "split_part(lane, ':', 1) AS module"
    return f"""
        WITH calls AS (
            SELECT rank, tile, {module}, start_ns, end_ns
            FROM (SELECT track_id, {TIMES} FROM {book.spans} WHERE {book.is_a("tile_call")})
            JOIN {lanes(book)} USING (track_id)),
        windows AS (
            SELECT *, module IN ('core', 'memory') AS has_core, (
                SELECT count(*) FROM calls c
                WHERE (c.rank, c.tile, c.module) = (w.rank, w.tile, w.module)) AS calls
            FROM (SELECT rank, tile, track_id, {module}, start_ns, end_ns
                  FROM {_spans(book, "tile_window")}) w
            QUALIFY dense_rank() OVER (PARTITION BY rank, tile ORDER BY calls DESC, module) = 1),
        called AS (
            SELECT w.track_id, w.start_ns, min(c.start_ns) AS first_ns, max(c.end_ns) AS last_ns,
                   max(c.start_ns) FILTER (c.end_ns IS NULL) AS open_ns, count(c.end_ns) AS count
            FROM calls c ASOF JOIN windows w USING (rank, tile, module, start_ns) GROUP BY ALL)
        SELECT rank, tile, track_id, has_core, count AS calls,
               if(open_ns >= coalesce(last_ns, open_ns), open_ns, NULL) AS stuck_ns,
               coalesce(first_ns, start_ns) AS from_ns,
               if(stuck_ns IS NULL, coalesce(last_ns, end_ns), end_ns) AS to_ns
        FROM windows LEFT JOIN called USING (track_id, start_ns)
        WHERE first_ns IS NOT NULL OR windows.calls = 0"""


@shared
def periods(book: Workbook) -> str:
    return f"""
        SELECT rank, tile, track_id, has_core, sum(calls)::BIGINT AS calls,
               sum(to_ns - from_ns)::BIGINT AS window_ns
        FROM {stretches(book)} GROUP BY ALL"""


def _judged(book: Workbook, *roles: str) -> str:
    """The spans, cut to their tile's stretches. An ASOF join sorts them, so it is avoided."""
    has_several = book.has(f"{stretches(book)} GROUP BY rank, tile HAVING count(*) > 1")
    return f"""(
        SELECT s.rank, s.tile, lane, stall, side, span_id, s.track_id, stuck_ns,
               greatest(start_ns, from_ns) AS start_ns, least(end_ns, to_ns) AS end_ns
        FROM {_spans(book, *roles)} s {"ASOF" * has_several} JOIN {stretches(book)} t
          ON s.rank = t.rank AND s.tile = t.tile AND s.end_ns > t.from_ns
        WHERE s.start_ns < to_ns)"""


@shared
def tile_traffic(book: Workbook) -> str:
    return f"""
        SELECT rank, tile, lane, count(*) AS count, sum(end_ns - start_ns)::BIGINT AS active_ns,
               active_ns / nullif(window_ns, 0) AS active_share, track_id
        FROM {_judged(book, "tile_traffic")}
        JOIN (SELECT rank, tile, window_ns FROM {periods(book)}) USING (rank, tile)
        GROUP BY rank, tile, lane, track_id, window_ns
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
            stuck = _stuck(book, rank["rank"], cores)
            found += stuck
            # One that was never called may be spinning, and one called briefly only sets up.
            cores = [core for core in cores if core["calls"]] or cores
            least_ns = _BRIEF * max(core["window_ns"] for core in cores)
            busiest, *others = (core for core in cores if core["window_ns"] >= least_ns)
            if any(each["tile"] == busiest["tile"] for each in stuck):
                continue
            about = busiest | {"device": f"AIE tile {busiest['tile']}"}
            found += [about | symptom for symptom in _symptoms(book, busiest, others)]
    return f"FROM {book.add(table_of(found, _SYMPTOMS))}"


def _stuck(book: Workbook, rank: int, cores: list[Row]) -> list[Row]:
    if not book.has(f"{stretches(book)} WHERE stuck_ns IS NOT NULL"):
        return []
    by_tile = {core["tile"]: core for core in cores}
    return [
        by_tile[row["tile"]]
        | row
        | {"kind": "tile_stuck", "device": f"AIE tile {row['tile']}"}
        | {"evidence": f"Its last call has a {row['stall']} stall of {duration(row['cost_ns'])}."}
        for row in book.rows(f"""
            SELECT tile, stall, track_id, start_ns, end_ns, end_ns - start_ns AS cost_ns
            FROM {_judged(book, "tile_stall")} WHERE rank = {rank} AND start_ns >= stuck_ns
            QUALIFY row_number() OVER (PARTITION BY tile ORDER BY cost_ns DESC, span_id) = 1
            ORDER BY tile""")
        if row["cost_ns"] > THRESHOLDS["tile_stuck"] * by_tile[row["tile"]]["window_ns"]
    ]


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
