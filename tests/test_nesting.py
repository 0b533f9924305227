"""Depth, parent, self time and busy time, against brute force."""

import itertools
import math
import random

from support import rows, span

from spanloom.store import nesting

QUERY = "SELECT name, depth, parent_id, self_ns // 1000 FROM spans ORDER BY span_id"


def test_unsorted_spans(load):
    trace = load(
        [span("leaf", 2, 1), span("late", 6, 4), span("middle", 0, 5), span("root", 0, 10)]
    )
    assert rows(trace, QUERY) == [
        ("leaf", 2, 2, 1),
        ("late", 1, 3, 4),
        ("middle", 1, 3, 4),
        ("root", 0, None, 1),
    ]


def test_overlapping_spans_share_no_row_and_are_not_parents(load):
    trace = load([span("a", 0, 10), span("b", 6, 14), span("c", 18, 10), span("in b", 7, 1)])
    assert rows(trace, QUERY) == [
        ("a", 0, None, 10),
        ("b", 1, None, 13),
        ("c", 0, None, 10),
        ("in b", 2, 1, 1),
    ]


def brute_force(spans):
    """From (span_id, start, duration or None) of one track."""
    placed = []
    for span_id, start, duration in sorted(
        spans, key=lambda s: (s[1], -math.inf if s[2] is None else -s[2], s[0])
    ):
        end = start + (duration or 0)
        parent = next((p for p in reversed(placed) if start < p["end"] >= end), None)
        if duration is None:
            end = start if parent and parent["own"] is not None else math.inf
        taken = {p["depth"] for p in placed if p["end"] > start}
        depth = next(
            d for d in itertools.count(parent["depth"] + 1 if parent else 0) if d not in taken
        )
        own = None if duration is None else set(range(start, end))
        if parent and parent["own"]:
            parent["own"] -= set(range(start, end))
        placed.append({"id": span_id, "end": end, "depth": depth, "parent": parent, "own": own})
    return {
        p["id"]: (
            p["depth"],
            p["parent"] and p["parent"]["id"],
            None if p["own"] is None else len(p["own"]),
        )
        for p in placed
    }


def test_random_tracks_even_when_spilled(load, monkeypatch):
    monkeypatch.setattr(nesting, "_BUCKET_ROWS", 1000)
    monkeypatch.setattr(nesting, "_HELD_BYTES", 0)
    source = random.Random(3)
    spans = [
        (
            source.randrange(600),
            source.randrange(-5, 40),
            None if source.random() < 0.03 else source.randrange(25),
        )
        for _ in range(12_000)
    ]
    trace = load(
        [span("a", start, -1 if dur is None else dur, tid=tid) for tid, start, dur in spans]
    )
    expected, busy = {}, {}
    for track in range(600):
        own = [(index, start, dur) for index, (tid, start, dur) in enumerate(spans) if tid == track]
        expected |= brute_force(own)
        busy[str(track)] = len(
            {t for _, start, dur in own for t in range(start, start + (dur or 0))}
        )
    found = rows(trace, "SELECT span_id, depth, parent_id, self_ns // 1000 FROM spans")
    assert {row[0]: row[1:] for row in found} == expected
    tracks = trace.summary(600)["tracks"].to_pylist()
    assert {row["thread"]: row["busy_ns"] // 1000 for row in tracks} == busy


def test_depth_has_no_limit(load):
    count = 50_000
    nested = [span("nested", i, 2 * (count - i)) for i in range(count)]
    staircase = [span("staircase", i, count, tid=2) for i in range(count)]
    query = "SELECT name, max(depth), count(parent_id) FROM spans GROUP BY 1 ORDER BY 1"
    assert rows(load(nested + staircase), query) == [
        ("nested", count - 1, count - 1),
        ("staircase", count - 1, 0),
    ]
