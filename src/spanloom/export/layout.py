"""How a trace is bent to suit other viewers, and the header from which we bend it back.

Perfetto reads a time as a double, drops spans that overlap, and needs small numbers for ids. So
times count from a base, overlaps move to sibling tracks, and processes and threads are numbered
afresh. Each track has a thread for each sibling, then one for samples that are carried over.
"""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir
from typing import Any, NamedTuple

import pyarrow as pa

from spanloom.export import carried, origins
from spanloom.export._siblings import Siblings, mark_as_flow_ends
from spanloom.model import progress
from spanloom.model._columns import array_of
from spanloom.model.errors import naming
from spanloom.store._order import bounds_of, events_of
from spanloom.store.extent import LOST_TIME_NS, extent_of, widest
from spanloom.store.order import Order
from spanloom.store.stored import StoredTrace

_PIECE_BYTES = 1 << 16
TIME_COLUMNS = {
    "spans": "start_ns",
    "marks": "time_ns",
    "samples": "time_ns",
    "flow_ends": "time_ns",
}


class Thread(NamedTuple):
    pid: int
    tid: int
    name: str
    order: int | None


class Layout:
    def __init__(self, trace: StoredTrace, scratch: Path) -> None:
        self.trace, self.carried = trace, carried.held_by(trace)
        self.metadata = metadata_of(trace, self.carried)
        self._maps = {
            table: _zeros(2 * trace.row_count(table) + 2, scratch)
            for table in ("spans", "flow_ends")
        }
        self.siblings = {table: pa.py_buffer(each) for table, each in self._maps.items()}
        dealt = Siblings(*self.siblings.values())
        self.start_ns, self.end_ns = self._deal(dealt, scratch)
        self.base_ns = 0 if 0 <= self.start_ns < LOST_TIME_NS else self.start_ns // 10**6 * 10**6
        # Events whose time was lost are at 0. In JSON they stay there, a little before the rest.
        self.has_lost_times = self._has_zeros and self.base_ns > 0
        self.base_ns -= 10**6 * self.has_lost_times
        self.moved = dealt.moved
        self._number(trace.rows("tracks"), dealt.counts)

    def page_out(self) -> None:
        """Keep `siblings` from counting as our memory."""
        for each in self._maps.values():
            each.madvise(mmap.MADV_DONTNEED)

    def header(self) -> dict[str, Any]:
        return {
            "version": 1,
            "base_ns": self.base_ns,
            "has_correlations": self.has_correlations,
            "has_lost_times": self.has_lost_times,
            "of": origins.of_stored(self.trace.manifest),
            "tracks": self.tracks,
            "notices": self.trace.rows("notices"),
            "job": self.trace.manifest.get("job"),
            "baseTimeNanoseconds": self.metadata.get("baseTimeNanoseconds"),
        }

    @property
    def has_correlations(self) -> bool:
        """Whether they differ from what the arguments say."""
        sources = self.trace.manifest["sources"]
        return len(sources) > 1 or sources[0]["format"] != "chrome"

    def _deal(self, dealt: Siblings, scratch: Path) -> tuple[int, int]:
        order, bounds = Order(scratch), list[tuple[int | None, int | None, int | None]]()

        def read(table: str, advance: progress.Advance) -> None:
            def to_events(rows: pa.RecordBatch, *place: int) -> pa.Buffer:
                durations = rows["duration_ns"] if table == "spans" else None
                run = events_of(rows["track_id"], rows[TIME_COLUMNS[table]], durations, *place)
                bounds.append(bounds_of(run))
                if table == "flow_ends":
                    mark_as_flow_ends(run)
                return run if table in self.siblings else run.slice(0, 0)

            columns = ["track_id", TIME_COLUMNS[table], *["duration_ns"] * (table == "spans")]
            order.read(self.trace.parts(table), columns, to_events, advance)

        count = sum(map(self.trace.row_count, [*TIME_COLUMNS, *self.siblings]))
        with progress.task("Finding overlaps", count) as advance:
            for table in TIME_COLUMNS:
                read(table, advance)
            for amount in order.feed(dealt):
                advance(amount)
                self.page_out()
        bounds += [(each.time_ns, each.time_ns, None) for each in self.carried]
        self._has_zeros = any(zero_end is not None for _, _, zero_end in bounds)
        return extent_of(*widest(bounds), None) or (0, 0)

    def _number(self, tracks: list[dict[str, Any]], counts: dict[int, int]) -> None:
        keys = [(t["host"], t["rank"], t["pid"], t["process"], t["labels"]) for t in tracks]
        pids = {key: pid for pid, key in enumerate(dict.fromkeys(keys), 1)}
        has_ranks = len({track["rank"] for track in tracks}) > 1
        self.processes: dict[int, dict[str, Any]] = {}
        self.threads: list[Thread] = []
        self.tracks = tracks
        size = 1 + max((track["track_id"] for track in tracks), default=0)
        by_track, spare, tid = [0] * 2 * size, [0] * 2 * size, len(pids) + 1
        for track, key in zip(tracks, keys, strict=True):
            rank = f"rank {track['rank']}: " if has_ranks else ""
            name = rank + _with_id(track["process"], track["pid"])
            self.processes[pids[key]] = {
                "name": name,
                "labels": track["labels"],
                "sort_index": track["process_order"],
            }
            count, name = counts.get(track["track_id"], 1), _with_id(track["thread"], track["tid"])
            for sibling in range(count):
                suffix = f" (overlap {sibling})" if sibling else ""
                self.threads.append(
                    Thread(pids[key], tid + sibling, name + suffix, track["thread_order"])
                )
            track["tids"] = [tid, tid + count]
            at = 2 * track["track_id"]
            by_track[at : at + 2], spare[at : at + 2] = (pids[key], tid), (pids[key], tid + count)
            tid += count + 1
        self.numbers = array_of(by_track, pa.int64())  # each track's pid, then its first tid
        self.carrying_numbers = array_of(spare, pa.int64())


def metadata_of(trace: StoredTrace, held: list[carried.Sample]) -> dict[str, Any]:
    """For its rows as one source. Those of several have had their base times added."""
    is_spent = len(trace.manifest["sources"]) > 1 and "baseTimeNanoseconds" in trace.metadata
    return carried.with_held(trace.metadata, held) | (
        {"baseTimeNanoseconds": 0} if is_spent else {}
    )


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with naming(f"{gettempdir()} (TMPDIR)"), TemporaryDirectory(prefix="spanloom-") as folder:
        yield Path(folder)


def _zeros(size: int, folder: Path) -> mmap.mmap:
    """Written out, since a store into a hole on a full disk would kill us."""
    with TemporaryFile(dir=folder) as file:
        for offset in range(0, size, _PIECE_BYTES):
            file.write(bytes(min(_PIECE_BYTES, size - offset)))
        file.flush()
        return mmap.mmap(file.fileno(), size)


def _with_id(name: str | None, given: str) -> str:
    both = name if name and given in name else " ".join(filter(None, [name, given]))
    return both or "unnamed"  # an empty name is an error to Perfetto
