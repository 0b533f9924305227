"""Findings: what costs the most time, in plain words, over all ranks."""

from typing import TYPE_CHECKING
from urllib.parse import urlencode

import pyarrow as pa

from spanloom.analysis.collectives import STRAGGLERS
from spanloom.analysis.symptoms import THRESHOLDS
from spanloom.analysis.workbook import Row
from spanloom.model.labels import shortened
from spanloom.model.schema import table_of
from spanloom.model.units import duration

if TYPE_CHECKING:
    from spanloom.analysis.combined import Combined

_WORDS = {
    "data_loader": (
        "{who} waits for the data loader",
        "Add loader workers, prefetch, or make decoding cheaper.",
    ),
    "blocking_sync": (
        "Blocking calls leave {who} idle",
        "Take .item(), .cpu() and synchronize() out of the loop, or do them less often.",
    ),
    "host_bound": (
        "The host cannot launch work fast enough for {who}",
        "Use torch.compile or graphs, or a larger batch; move Python work out of the step.",
    ),
    "exposed_communication": (
        "No compute hides communication on {who}",
        "Tune the bucket size, prefetch FSDP shards, or reduce gradients in bf16.",
    ),
    "straggler": (
        "The other ranks wait for {who}",
        "Balance the inputs; check that rank's clocks, heat and CPU affinity.",
    ),
    "tiny_kernels": (
        "Many tiny kernels run on {who}",
        "Fuse them with torch.compile, and use a fused optimizer.",
    ),
    "slow_copies": (
        "No kernel hides copies to and from {who}",
        "Pin host memory, pass non_blocking=True, and copy on a stream of its own.",
    ),
    "tile_bottleneck": (
        "{who} is the bottleneck, and keeps running while the other tiles wait",
        "Speed up its kernel, or split its work over more tiles.",
    ),
    "tile_starved": (
        "{who}, the busiest, starves for input",
        "Widen or add input ports, double its input buffers, or speed up what feeds it.",
    ),
    "tile_blocked": (
        "{who}, the busiest, is blocked by its output",
        "Widen or add output ports, deepen the FIFO after it, or speed up what reads it.",
    ),
    "tile_stalled": (
        "{who}, the busiest, waits for its input or its output",
        "Look at what its neighbours and ports do meanwhile; in --slots, mark ports :in and :out.",
    ),
    "tile_stuck": (
        "{who} is stuck in a call that never returns",
        "Check that its neighbours write and read as much as it expects, and release their locks.",
    ),
    "tile_conflicts": (
        "{who}, the busiest, stalls on its memory banks",
        "Put buffers that are used together in different banks.",
    ),
}
_TEXT, _NUMBER = pa.string(), pa.int64()
_COLUMNS = {
    "kind": _TEXT,
    "finding": _TEXT,
    "cost_ns": _NUMBER,
    "window_share": pa.float64(),
    "evidence": _TEXT,
    "advice": _TEXT,
    "rank": pa.int32(),
    "device": _TEXT,
    "link": _TEXT,
}


def findings(whole: "Combined") -> pa.Table:
    """One for each kind, about the device that it costs the most."""
    symptoms = whole.rows(f"FROM {whole.table('symptoms')} ORDER BY cost_ns DESC, rank, device")
    symptoms += whole.rows(f"FROM {whole.table('tile_symptoms')}")
    if straggler := _straggler(whole):
        waited = whole.rows("""
            SELECT rank, sum(own_wait_ns)::BIGINT AS ns FROM waited
            WHERE is_steady GROUP BY rank""")
        waits = {row["rank"]: row["ns"] for row in waited}
        for row in symptoms:
            if row["kind"] == "exposed_communication":
                row["cost_ns"] -= waits.get(row["rank"], 0)
        symptoms.append(straggler)
    found: list[Row] = []
    for kind, (title, advice) in _WORDS.items():
        cases = [
            row
            for row in symptoms
            if row["kind"] == kind and row["cost_ns"] > THRESHOLDS[kind] * row["window_ns"]
        ]
        if not cases:
            continue
        worst = max(cases, key=lambda row: row["cost_ns"])
        others = len({(row["rank"], row["device"]) for row in cases}) - 1
        text = title.format(who=_who(worst)) + (f" (and on {others} more)" if others else "")
        link = {"at": worst["start_ns"], "until": worst["end_ns"], "track": worst["track_id"]}
        found.append(
            worst
            | {
                "finding": text[0].upper() + text[1:],
                "advice": advice,
                "device": worst["device"] or None,
            }
            | {"window_share": round(worst["cost_ns"] / worst["window_ns"], 4)}
            | {"link": urlencode({key: at for key, at in link.items() if at is not None})}
        )
    return table_of(sorted(found, key=lambda row: -row["cost_ns"]), _COLUMNS)


def _who(row: Row) -> str:
    if row["rank"] is None:
        return row["device"] or "the program"
    return f"{row['device']} of rank {row['rank']}" if row["device"] else f"rank {row['rank']}"


def _straggler(whole: "Combined") -> Row | None:
    """The rank that causes most of the waiting in most steps, if there is one."""
    if not whole.has_several_ranks:
        return None
    whole.match_collectives()
    steps = whole.rows(STRAGGLERS.format(late="(FROM late WHERE is_steady)"))
    steps = [step for step in steps if step["step"] is not None] or steps
    blamed = [step["rank"] for step in steps if (step["wait_share"] or 0) > 0.5]
    rank = max(sorted(set(blamed)), key=blamed.count, default=None)
    if 2 * blamed.count(rank) <= len(steps):
        return None
    (waited,) = whole.rows(f"""
        SELECT sum(wait_ns)::BIGINT AS ns, count(*) AS count,
               arg_max(span_id, (wait_ns, span_id)) AS span_id,
               (SELECT count(*) FROM late WHERE is_steady) AS total,
               (SELECT max(ns) FROM (SELECT sum(window_ns)::BIGINT AS ns
               FROM {whole.table("windows")}
                                     GROUP BY rank, device)) AS window_ns
        FROM late WHERE is_steady AND last_rank = {rank}""")
    if not waited["window_ns"] or waited["ns"] <= THRESHOLDS["straggler"] * waited["window_ns"]:
        return None
    # From when the others began to wait, to show what it did meanwhile.
    (worst,) = whole.rows(f"""
        SELECT late.start_ns - wait_ns AS start_ns, end_ns, track_id
        FROM late JOIN matched USING (span_id) WHERE span_id = {waited["span_id"]}""")
    evidence = (
        f"It came last to {waited['count']:,} of {waited['total']:,} collectives, and caused most "
        f"of the waiting in {blamed.count(rank):,} of {len(steps):,} steps. "
        f"{_longer(whole, rank, waited['ns'])}"
    )
    return {
        "kind": "straggler",
        "rank": rank,
        "device": "",
        "cost_ns": min(waited["ns"], waited["window_ns"]),
        "window_ns": waited["window_ns"],
        "evidence": evidence,
    } | worst


def _longer(whole: "Combined", rank: int | None, waited_ns: int) -> str:
    """What the rank spent more time in than the median of its peers, if that explains the wait."""
    rows = whole.rows(f"""
        WITH spent AS (
            SELECT rank, name, sum(ns) AS ns FROM (
                SELECT rank, name, self_ns AS ns FROM {whole.table("steady_host")}
                WHERE NOT is_waiting
                UNION ALL SELECT rank, name, total_ns FROM {whole.table("steady_kernels")}
                WHERE type <> 'communication') GROUP BY ALL)
        SELECT name, (own.ns - coalesce(usual, 0))::BIGINT AS more_ns,
               sum(more_ns) OVER () AS all_ns
        FROM spent own
        LEFT JOIN (SELECT name, median(ns) AS usual FROM spent WHERE rank <> {rank} GROUP BY name)
            USING (name)
        WHERE rank = {rank} AND more_ns > 0 ORDER BY more_ns DESC, name LIMIT 3""")
    if not rows or 2 * rows[0]["all_ns"] < waited_ns:
        return "No span explains most of that; record with --item python to see what it ran."
    said = [
        f"{duration(row['more_ns'])} more in {shortened(row['name'])}"
        for row in rows
        if row["more_ns"] * 10 > rows[0]["more_ns"]
    ]
    told = ", ".join(said).replace("ProfilerStep#", "the steps, outside any other span")
    return f"It spent {told}."
