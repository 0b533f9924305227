"""Counters' values at the start of a stretch, which a plot needs but nobody sampled there.

A selection keeps them in its metadata, apart from its samples, and exports mark them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from spanloom.model import engine
from spanloom.model.schema import Batch
from spanloom.store.stored import StoredTrace

CATEGORY = b"carried over"
_KEY = "carried_over"


class Sample(NamedTuple):
    track_id: int
    name: str
    unit: str
    time_ns: int
    value: float


def held_by(trace: StoredTrace) -> list[Sample]:
    """Those of the selections among its sources."""
    found = []
    for number, source in enumerate(trace.manifest["sources"]):
        placement = source.get("placement")
        tracks, time_ns = (placement["track_id"], placement["time_ns"]) if placement else (0, 0)
        # Another tool's file may have anything under that key.
        with trace.source(number) as alone, suppress(ValueError, TypeError, OverflowError):
            if listed := alone.metadata.get(_KEY):
                known = {track["track_id"] for track in alone.rows("tracks")}
                own = [
                    Sample(
                        int(track) + tracks, str(name), str(unit), int(at) + time_ns, float(value)
                    )
                    for track, name, unit, at, value in listed
                    if track in known
                ]
                found += own if as_batch(own).checked() else []
    return found


def with_held(metadata: dict[str, Any], samples: Sequence[Sample]) -> dict[str, Any]:
    """Values are text, since JSON has no NaN."""
    others = {key: value for key, value in metadata.items() if key != _KEY}
    return (
        others | {_KEY: [[*each[:4], repr(each.value)] for each in samples]} if samples else others
    )


def as_batch(samples: Sequence[Sample]) -> Batch:
    return Batch.of_rows("samples", (each._asdict() for each in samples))


def at_each(trace: StoredTrace, held: Sequence[Sample], times: list[int]) -> Iterator[list[Sample]]:
    """For each of `times`, which rise, every counter's last value before it."""
    with engine.scratch(trace.name) as (database, _):
        lasts = database.execute(f"""
            SELECT {_stretch_of(times, 0, len(times))} AS stretch, track_id, name, unit,
                   arg_max(value, time_ns::HUGEINT * {1 << 40} + number)
            FROM (SELECT *, row_number() OVER () AS number FROM {trace.in_order("samples")})
            WHERE stretch < {len(times)} GROUP BY ALL ORDER BY ALL DESC""").fetchall()
    values = dict[tuple[Any, ...], float]()
    for number, time_ns in enumerate(times):
        while lasts and lasts[-1][0] == number:
            _, *series, value = lasts.pop()
            values[tuple(series)] = value
        before = {each[:3]: each.value for each in held if each.time_ns <= time_ns} | values
        yield [Sample._make((*series, time_ns, value)) for series, value in before.items()]


def _stretch_of(times: list[int], low: int, high: int) -> str:
    """A search by halves, as SQL."""
    if low == high:
        return str(low)
    middle = (low + high) // 2
    before, after = _stretch_of(times, low, middle), _stretch_of(times, middle + 1, high)
    return f"if(time_ns < {times[middle]}, {before}, {after})"
