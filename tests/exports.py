"""Helpers for the tests of exports: awkward random traces, and their tables in a plain form."""

import json
import math
from collections import Counter

from support import rows
from viewing import EPOCH_NS, stored

TEXTS = ["", "a", 'quo"te\\', "line\nbreak\x01", "矩阵 😀", "value", "x id=1", "q" * 300]
QUERIES = {
    "tracks": "FROM tracks",
    "spans": "SELECT track_id, name, category, start_ns, duration_ns, correlation, args FROM spans",
    "marks": "FROM marks",
    "samples": "SELECT * REPLACE ((value + 0)::VARCHAR AS value) FROM samples",
    "flows": "FROM flows",
    "notices": "FROM notices",
}


def random_trace(source, folder):
    base, scale = source.choice([EPOCH_NS, -5000, 1]), source.choice([5, 3000, 10**11])

    def place():
        track = source.choice([0, 0, 300])
        return track, source.choice(TEXTS), source.choice(TEXTS), base + source.randrange(scale)

    def count():
        return range(source.choice([0, 1, 300, 300]))

    def duration():
        return source.choices([0, 1, source.randrange(scale) // 20, scale, None], [9, 9, 80, 1, 1])[
            0
        ]

    def args():
        return json.dumps(
            source.choice([{}, {"k": source.choice(TEXTS), "n": [2**70]}]), separators=(",", ":")
        )

    values = [0.0, -3.5, 0.1, 1e300, 1 / 3, 123456.789, 2.0**60, math.nan, math.inf, -math.inf]
    ids = ["7", "007", "", "0x1f", str(2**70), 'a"b']
    return stored(
        folder,
        "spanloom",
        spans=[(*place(), duration(), source.choice([None, -1, 2**60]), args()) for _ in count()],
        marks=[(*place(), args()) for _ in count()],
        samples=[
            (track, name, source.choice(["", "KB", "a (b)"]), time, source.choice(values))
            for track, name, _, time in (place() for _ in count())
        ],
        flow_ends=[
            (track, "flow", category, time, role, flow_id + "9" * (n // 6))
            for n in count()
            for flow_id in [ids[n % 6]]
            if n < 60
            for role, (track, _, _, time) in zip(
                (0, 1, 2), (place(), place(), place()), strict=True
            )
            for category in ["c"]
        ],
    )


def tables(trace, names=QUERIES):
    """Rows in any order."""
    return {name: Counter(rows(trace, QUERIES[name])) for name in names}
