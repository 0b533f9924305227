"""What an unfinished trace holds: its parts, then the rows and the state in its journal.

| section of the state | key | value |
|---|---|---|
| `open` | any | the row of a span that has not ended |
| `notices` | a kind, a space and a detail | a count |
| `processes` | a pid | the columns of its tracks that have changed |
| `counters` | a global id | the description of a backend's counter |
| `link` | `segment`, `offset`, `sequence` | how much of a remote host's journal is here |
| `metadata`, `job` | as in a whole trace | |

The recorder keeps sections of its own beside these.
"""

import os
import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from spanloom.model.notices import notice_row, notice_totals
from spanloom.model.schema import EVENT_TABLES, SCHEMAS, Batch
from spanloom.store import journal, manifest, spool
from spanloom.store.parts import (
    latest_ns,
    part_name,
    part_number,
    read_rows,
    stored_rows,
    write_metadata,
    write_part,
)

Rows = dict[str, list[pa.RecordBatch]]
ACTIVITY = ("spans", "marks")


class Keep(NamedTuple):
    """How much a flight recorder keeps. One of the two is 0."""

    bytes: int
    ns: int

    @classmethod
    def of(cls, kept: tuple[int, float] | None) -> "Keep | None":
        """From bytes and seconds."""
        return cls(kept[0], round(kept[1] * 1e9)) if kept else None


def tallied(state: journal.State, kind: str, detail: str, count: int) -> tuple[str, int]:
    """A notice's key in the state, and its total with `count` more."""
    key = f"{kind} {detail}"
    return key, state["notices"].get(key, 0) + count


class Ledger:
    def __init__(self, folder: Path) -> None:
        """Raises `FileNotFoundError` if a recorder changed the trace in a way that matters."""
        self.folder = folder
        with ExitStack() as stack:
            found = manifest.read(folder)
            if "recording" not in found:
                raise FileNotFoundError(folder)
            self.source, self.job = found["sources"][0], found["job"]
            self.progress = found["recording"]
            numbers = [n for n in spool.segment_numbers(folder) if n >= self.progress["segment"]]
            segments: list[BinaryIO] = [
                stack.enter_context(spool.segment_path(folder, number).open("rb"))
                for number in numbers
            ]
            if manifest.read(folder)["id"] != found["id"]:
                raise FileNotFoundError(folder)
            self.next_segment = max(numbers, default=self.progress["segment"] - 1) + 1
            self.next_sequence, self.time_ns = 0, self.job["start_ns"]
            self.state: journal.State = defaultdict(dict)
            self.rows: Rows = defaultdict(list)
            self.event_bytes = 0
            self._replay(segments)

    def _replay(self, segments: list[BinaryIO]) -> None:
        try:
            for block in journal.read(segments):
                self.next_sequence = block.sequence + 1
                self.add(block.time_ns, block.changes, block.batches)
        except journal.DamageError as error:
            self.count("damaged_journal", str(error))

    def add(self, time_ns: int, changes: journal.State, batches: list[Batch]) -> None:
        self.time_ns = time_ns
        journal.apply(self.state, changes)
        for table, rows in batches:
            self.rows[table].append(rows)
            self.event_bytes += rows.get_total_buffer_size()

    def count(self, kind: str, detail: str = "", count: int = 1) -> None:
        if count:
            key, total = tallied(self.state, kind, detail, count)
            self.state["notices"][key] = total

    def take_rows(self) -> tuple[Rows, int]:
        taken = self.rows, self.event_bytes
        self.rows, self.event_bytes = defaultdict(list), 0
        return taken

    def store(self, rows: Rows, number: int, *, with_empty: bool = False) -> None:
        """Write `rows` as parts. They count once a manifest names them."""
        parts = self.source["parts"]
        span_count = self.source.get("first_span_id", 0) + sum(p["rows"] for p in parts["spans"])
        for table in SCHEMAS:
            if rows[table] or (with_empty and not parts[table]):
                stored = stored_rows(table, rows[table], span_count)
                parts[table].append(write_part(self.folder / part_name(table, number), stored))

    def overwrite(self, keep: Keep, newer_bytes: int, now_ns: int | None) -> None:
        """Let go of the oldest stretches, as long as the rest are enough.

        Without `now_ns`, time counts back from the last span or mark: a hang must not push out
        what led up to it.
        """
        stretches, parts = self.progress["stretches"], self.source["parts"]
        if now_ns is None:
            files = {part["file"] for table in ACTIVITY for part in parts[table]}
            active = [
                s for s in stretches if files & {part_name(t, s["segment"]) for t in ACTIVITY}
            ]
            now_ns = (active or stretches)[-1]["end_ns"] if stretches else 0
        while stretches and (
            now_ns - stretches[0]["end_ns"] >= keep.ns
            and newer_bytes + sum(stretch["bytes"] for stretch in stretches[1:]) >= keep.bytes
        ):
            oldest = stretches.pop(0)
            self.progress["overwritten_ns"] = oldest["end_ns"]
            self.progress["overwritten"] += self._drop_through(oldest["segment"])

    def leave_out(self, event_count: int) -> None:
        """Let go of the oldest parts, as long as `event_count` events stay. For a copy only."""
        by_segment = defaultdict(list)
        for part in (part for table in EVENT_TABLES for part in self.source["parts"][table]):
            by_segment[part_number(part["file"])].append(part)
        for segment in sorted(by_segment, reverse=True):
            if event_count <= 0:
                files = (self.folder.absolute() / part["file"] for part in by_segment[segment])
                end_ns = max(map(latest_ns, files))
                count = self._drop_through(segment)
                row = notice_row("left_out", count, start_ns=self._start_ns, end_ns=end_ns)
                self.rows["notices"].append(Batch.of_rows("notices", [row]).rows)
                return
            event_count -= sum(part["rows"] for part in by_segment[segment])

    def _drop_through(self, segment: int) -> int:
        """Forget the events of `segment` and all before it, and count them."""
        count = 0
        for table in EVENT_TABLES:
            parts = self.source["parts"][table]
            while parts and part_number(parts[0]["file"]) <= segment:
                count += (rows := parts.pop(0)["rows"])
                if table == "spans":
                    self.source["first_span_id"] = self.source.get("first_span_id", 0) + rows
                elif table == "marks":
                    self.source["first_mark_id"] = self.source.get("first_mark_id", 0) + rows
        return count

    def copy_to(self, folder: Path) -> None:
        """Carry on in another folder, and leave the trace alone."""
        # Only a flight recorder removes parts that hold events.
        may_go = {part_name(t, s["segment"]) for s in self.progress["stretches"] for t in SCHEMAS}
        for table, parts in self.source["parts"].items():
            for name in (part["file"] for part in parts):
                place = shutil.copyfile if name in may_go or table == "tracks" else os.symlink
                place((self.folder / name).absolute(), folder / name)
        self.folder = folder

    def conclude(self) -> list[tuple[str, int, str]]:
        """Make the trace whole, and return its notices."""
        if unfinished := list(self.state.pop("open", {}).values()):
            self.rows["spans"].append(Batch.of_tuples("spans", unfinished).checked().rows)
            self.count("unfinished_span", count=len(unfinished))
        self.rows["notices"] += [Batch.of_rows("notices", self._notices()).rows]
        if self.state["processes"]:
            self._rename_processes()
        self.store(self.take_rows()[0], self.next_segment, with_empty=True)
        counters = list(self.state["counters"].values())
        write_metadata(self.folder, self.state["metadata"] | {"counters": counters})
        job = manifest.Job(
            command=self.job["command"],
            exit_status=self.state["job"].get("exit_status"),
            start_ns=self._start_ns,
            end_ns=int(self.state["job"].get("end_ns", self.time_ns)),
        )
        manifest.write(self.folder, [self.source], job)
        return notice_totals(self._stored_rows("notices"))

    @property
    def _start_ns(self) -> int:
        return int(self.state["job"].get("start_ns", self.job["start_ns"]))

    def _notices(self) -> list[dict[str, object]]:
        tallies = sorted((key.partition(" "), n) for key, n in self.state["notices"].items())
        rows = [notice_row(kind, count, detail) for (kind, _, detail), count in tallies]
        if count := self.progress["overwritten"]:
            start_ns, end_ns = self._start_ns, self.progress["overwritten_ns"]
            rows.append(notice_row("overwritten_event", count, start_ns=start_ns, end_ns=end_ns))
        return rows

    def _rename_processes(self) -> None:
        tracks = self._stored_rows("tracks")
        tracks += [row for rows in self.rows["tracks"] for row in rows.to_pylist()]
        changes = self.state["processes"]  # by pid, which for a device may be its number
        renamed = (
            row if row["kind"] == "device" else row | changes.get(row["pid"], {}) for row in tracks
        )
        self.source["parts"]["tracks"] = []
        self.rows["tracks"] = [Batch.of_rows("tracks", renamed).rows]

    def _stored_rows(self, table: str) -> list[dict[str, Any]]:
        files = (self.folder.absolute() / part["file"] for part in self.source["parts"][table])
        return read_rows(table, files)
