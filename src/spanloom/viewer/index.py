"""A trace's index, mapped from the cache. Opening it costs the same at any size."""

import json
import mmap
import weakref
from io import FileIO
from pathlib import Path
from typing import Any, TypedDict

import pyarrow as pa

from spanloom.model.labels import shortened
from spanloom.store.stored import StoredTrace
from spanloom.viewer._lanes import Lanes

_VERSION = 1
_TABLES = ("spans", "marks", "samples")
_RESIDENT_BYTES = 256 << 20
_AFTER_ALL_ROWS = (1 << 40) - 1
MARKS = -1  # the depth of a track's marks


Found = tuple[int, int, int, int, bool, int]


class Event(TypedDict):
    """A span or a mark, as the page gets it. Times are text, which keeps every digit."""

    id: str
    track: int
    depth: int
    start: str
    duration: str
    self: str | None
    unfinished: bool
    name: str
    colour: int


class Index:
    def __init__(self, trace: StoredTrace) -> None:
        def fill(folder: Path) -> None:
            from spanloom.viewer.building import build

            build(trace, folder)

        folder = trace.derived(("index", _VERSION), fill)
        self.trace = trace
        self._maps: list[mmap.mmap] = []
        self._files = [FileIO(folder / table) for table in _TABLES]
        self._resident_bytes = 0
        self.spans, self.marks, self.samples = (
            Lanes(
                file, *(self._mapped(folder / (table + end)) for end in ("", ".nodes", ".pieces"))
            )
            for table, file in zip(_TABLES, self._files, strict=True)
        )
        self._is_large = sum(map(len, self._maps)) > _RESIDENT_BYTES
        weakref.finalize(self, _close, self._files)
        named = pa.ipc.open_stream(self._mapped(folder / "names")).read_next_batch()
        self.names, self.colours, self.families = named.columns
        self.outline: dict[str, Any] = json.loads((folder / "outline.json").read_bytes())
        tracks = self.outline["tracks"]
        self.depths: dict[int, int] = {track["id"]: track["depths"] for track in tracks}
        self.ranges: dict[int, tuple[float, float]] = {
            int(counter["series"]): (counter["low"], counter["high"])
            for track in tracks
            for counter in track["counters"]
        }

    def lane(self, depth: int) -> tuple[Lanes, int]:
        return (self.marks, 0) if depth == MARKS else (self.spans, depth)

    def label(self, name: int) -> str:
        return shortened(self.names[name].as_py())

    def around(
        self, track: int, depth: int, start_ns: int, row: int = 0
    ) -> tuple[Event | None, Event | None]:
        """A lane's last event before `start_ns` and `row`, and its next."""
        lanes, place = self.lane(depth)
        before, after = lanes.around(track, place, start_ns, row)
        return before and self._event(track, depth, before), after and self._event(
            track, depth, after
        )

    def locate(self, track: int, depths: range, start_ns: int, row: int) -> Event | None:
        for depth in depths:
            lanes, place = self.lane(depth)
            # Those that start together are in the order of their rows, but unfinished ones first.
            for tried in (row, 0, _AFTER_ALL_ROWS):
                for found in lanes.around(track, place, start_ns, tried):
                    if found and found[2] == row:
                        return self._event(track, depth, found)
        return None

    def holding(self, track: int, start_ns: int, end_ns: int, below: int) -> list[Event]:
        """The spans that hold all of a stretch, from the innermost, in depths under `below`."""
        holders = []
        for depth in reversed(range(below)):
            found = self.spans.around(track, depth, start_ns, _AFTER_ALL_ROWS)[0]
            if found and found[0] + found[1] >= end_ns:
                holders.append(self._event(track, depth, found))
        # As for `parent_id`: where spans overlap, the deepest need not be the innermost.
        return sorted(holders, key=lambda each: (-int(each["start"]), int(each["duration"])))

    def limit_memory(self) -> None:
        """Pages that were read count as ours until we let go. They stay in the page cache."""
        if not self._is_large:
            return
        import psutil

        if psutil.Process().memory_info().rss > self._resident_bytes + _RESIDENT_BYTES:
            for mapped in self._maps:
                mapped.madvise(mmap.MADV_DONTNEED)
            self._resident_bytes = psutil.Process().memory_info().rss

    def _id_of(self, track: int, depth: int, found: Found) -> str:
        """An unfinished span goes by its place, since its row moves while a recording grows."""
        start_ns, row, is_unfinished = found[0], found[2], found[4]
        if depth == MARKS:
            return f"m{row + self.trace.first_mark_id}"
        return (
            f"u{track}_{depth}_{start_ns}"
            if is_unfinished
            else f"s{row + self.trace.first_span_id}"
        )

    def row_of(self, event_id: str) -> int:
        """In the table of marks or of spans; negative if there is none."""
        if not event_id.startswith("u"):
            is_mark = event_id.startswith("m")
            return int(event_id[1:]) - (
                self.trace.first_mark_id if is_mark else self.trace.first_span_id
            )
        track, depth, start_ns = map(int, event_id[1:].split("_"))
        found = self.spans.around(track, depth, start_ns, 0)[1]
        return found[2] if found and found[0] == start_ns else -1

    def _event(self, track: int, depth: int, found: Found) -> Event:
        start_ns, duration_ns, _, name, is_unfinished, self_ns = found
        return Event(
            id=self._id_of(track, depth, found),
            track=track,
            depth=depth,
            start=str(start_ns),
            duration=str(duration_ns),
            self=None if is_unfinished or depth == MARKS else str(self_ns),
            unfinished=is_unfinished,
            name=self.label(name),
            colour=self.colours[name].as_py(),
        )

    def _mapped(self, path: Path) -> pa.Buffer:
        if not path.stat().st_size:
            return pa.allocate_buffer(0)
        with path.open("rb") as file:
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pa.py_buffer(self._maps[-1])


def _close(files: list[FileIO]) -> None:
    for file in files:
        file.close()
