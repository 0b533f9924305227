"""Move what the rings hold into the journal.

Each block holds rows together with how far each ring was read, and a ring's room is given back
only after that. So whoever carries on after a death loses nothing and doubles nothing.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanloom.model.notices import MESSAGES, notice_row
from spanloom.model.schema import EVENT_TABLES, SCHEMAS, Batch
from spanloom.probe import attachment
from spanloom.probe._mapping import Mapping
from spanloom.probe.control import is_held
from spanloom.recorder._drain import RingReader, Tables
from spanloom.recorder.rings import RingFolder
from spanloom.store import journal
from spanloom.store.ledger import tallied
from spanloom.store.outbox import Outbox
from spanloom.store.recording import Recording

_BLOCK_BYTES = 2 << 20  # of the rings
_MALFORMED = (ValueError, TypeError, LookupError, OverflowError, AttributeError, RecursionError)


class Offloader:
    """After an `OSError` it is of no more use; a new one starts again from the journal."""

    def __init__(self, rings: RingFolder, recording: Recording | Outbox) -> None:
        self.is_discarding = False  # count events, and keep only what is small
        self.readers: dict[str, RingReader] = {}
        self.drained_bytes = 0
        self.latest_ns = recording.resumed_ns  # the last sign of life
        self.state = recording.state
        self._rings, self._recording = rings, recording
        self._tables = Tables()
        self._rows: dict[str, list[Any]] = defaultdict(list)
        self._batches: list[Batch] = []
        self._changes: journal.State = defaultdict(dict)
        self._spent: list[Path] = []
        self._committed_bytes = self._waits = 0
        kept_bytes, _ = rings.settings.kept or (0, 0)  # a flight recorder lets go of whole blocks
        self._block_bytes = min(_BLOCK_BYTES, kept_bytes // 32 or _BLOCK_BYTES)

    def offload(self, is_wanted: Callable[[RingReader], bool], *, review: bool) -> None:
        """With `review`, also look for processes that have ended."""
        known = len(self.readers)
        self._discover()
        review = review or len(self.readers) > known  # short processes must not pile up
        for name, reader in list(self.readers.items()):
            if review and self._is_abandoned(name):
                self.retire(name)
            elif is_wanted(reader):
                self._drain(name)
        self.commit()

    def retire(self, name: str) -> None:
        self._drain(name)
        del self.readers[name]
        keys = [key for key in self.state["open"] if key.startswith(name)]
        self._rows["spans"] += [self._close(key) for key in keys]
        self.count("unfinished_span", count=len(keys))
        if backend := self.state["backends"].get(name):
            self.count("item_failed", f"{backend[0]}: it hung or crashed")
            self.set("backends", name, None)
        self._spent.append(self._rings.path / name)

    def set(self, section: str, key: str, value: object) -> None:
        if self.state[section].get(key) != value:
            self._changes[section][key] = value
            journal.apply(self.state, {section: {key: value}})

    def count(self, kind: str, detail: str = "", count: int = 1) -> None:
        if count:
            self.set("notices", *tallied(self.state, kind, detail, count))

    def place(self, kind: str, count: int, start_ns: int, end_ns: int) -> None:
        """A notice about one stretch of time."""
        place = {"start_ns": start_ns, "end_ns": end_ns} if start_ns else {}
        self._rows["notices"].append(notice_row(kind, count, "", **place))

    def commit(self, *, even_if_empty: bool = False) -> None:
        batches = self._take_batches()
        if batches or self._changes or even_if_empty:
            self._recording.append(self._changes, batches)
            self._changes = defaultdict(dict)
        self._committed_bytes = self.drained_bytes
        for reader in self.readers.values():
            reader.release()
        while self._spent:
            with suppress(FileNotFoundError):
                path = self._spent.pop()
                path.rmdir() if path.suffix == attachment.FAILURE_SUFFIX else path.unlink()
            self.set("rings", path.name, None)
        if not self.is_discarding:
            self._recording.compact_if_due()

    def _is_abandoned(self, name: str) -> bool:
        """A ring whose name was removed may well be in use."""
        path = self._rings.path / name
        return not is_held(str(path)) and path.exists()

    def _discover(self) -> None:
        with suppress(FileNotFoundError):  # some systems empty shared memory at logout
            for name in sorted(os.listdir(self._rings.path)):
                if name.endswith(attachment.FAILURE_SUFFIX):
                    self._count_failure(name)
                elif name.endswith(attachment.RING_SUFFIX) and name not in self.readers:
                    self._adopt(name)

    def _count_failure(self, name: str) -> None:
        if name not in self.state["rings"]:
            code = Path(name).stem.rpartition("-")[2]
            cause = (
                f"{self._rings.path.parent}: {os.strerror(int(code))}" if code.isdecimal() else ""
            )
            self.count("unrecorded_process", cause or code)
            self.set("job", "has_probe", True)
            self.set("rings", name, [])
        self._spent.append(self._rings.path / name)

    def _adopt(self, name: str) -> None:
        known = self.state["rings"].get(name)
        try:
            with (self._rings.path / name).open("r+b") as file:
                reader = RingReader(Mapping(file.fileno()).view(), known[0] if known else 0)
        except ValueError:
            self.count("damaged_ring")
            self._spent.append(self._rings.path / name)
            return
        self.readers[name], reader.is_damaged = reader, bool(known and known[3])
        if not known:
            self.set("rings", name, [0, 0, 0, False])
            if not reader.is_backend:
                self.set("job", "has_probe", True)
                self.count(
                    "small_buffer", count=reader.capacity < self._rings.control.ring_bytes & ~7
                )

    def _drain(self, name: str) -> None:
        reader = self.readers[name]
        head = reader.head
        while True:
            before = reader.position
            rest = reader.drain(self._tables, self._block_bytes)
            self.drained_bytes += min(abs(reader.position - before), reader.capacity)
            self.latest_ns = max(self.latest_ns, rest.latest_ns)
            self._begin(name, rest.began)
            self._end(name, rest.ended)
            for section, text in rest.messages:
                try:
                    self._receive(name, section, json.loads(text))
                except (*_MALFORMED, FileNotFoundError):
                    self.count("skipped_event", "a message from a hook or a backend")
            self.count("buffer_wait", count=rest.waits)
            self._waits += rest.waits
            self._note_progress(name, reader)
            if self.drained_bytes - self._committed_bytes >= self._block_bytes:
                self.commit()
            if reader.position >= head or reader.is_damaged:
                return

    def _note_progress(self, name: str, reader: RingReader) -> None:
        _, was_dropped, was_shortened, was_damaged = self.state["rings"][name]
        (dropped, start_ns, end_ns), shortened = reader.dropped, reader.shortened
        if dropped > was_dropped:
            self.latest_ns = max(self.latest_ns, end_ns)
            self.place("dropped_event", dropped - was_dropped, start_ns, end_ns)
        self.count("shortened_event", count=max(0, shortened - was_shortened))
        self.count("damaged_ring", count=reader.is_damaged and not was_damaged)
        self.set("rings", name, [reader.position, dropped, shortened, reader.is_damaged])

    def _begin(self, ring: str, spans: list[tuple[Any, list[Any]]]) -> None:
        for key, row in spans:
            self.set("open", f"{ring}/{key}", row)

    def _end(self, ring: str, ends: list[tuple[Any, int]]) -> None:
        for key, end_ns in ends:
            if (name := f"{ring}/{key}") in self.state["open"]:
                track, label, category, start_ns, _, *rest = self._close(name)
                duration_ns = end_ns - start_ns if end_ns >= start_ns >= 0 else None
                self._rows["spans"].append([track, label, category, start_ns, duration_ns, *rest])

    def _close(self, key: str) -> list[Any]:
        row: list[Any] = self.state["open"][key]
        self.set("open", key, None)
        return row

    def _receive(self, ring: str, section: str, rows: list[Any]) -> None:
        """See `probe/feed.py`."""
        if section in (*EVENT_TABLES, "tracks"):
            self._rows[section] += rows
        elif section == "began":
            self._begin(ring, rows)
        elif section == "ended":
            self._end(ring, rows)
        elif section == "backend":
            self.set("backends", ring, rows[0])
        elif section == "counters":
            for counter in rows:
                self.set(section, str(counter["uid"]), counter)
        elif section == "processes":
            for pid, changed in rows:
                self.set(section, pid, self.state[section].get(pid, {}) | changed)
        elif section == "files":
            for table, name in rows:
                self._spent.append(
                    path := self._rings.trace / self._rings.spool_name / os.path.basename(name)
                )
                self._batches.append(Batch.decode(table, pa.py_buffer(path.read_bytes())))
        else:
            for kind, count, detail in rows:
                self.count(kind if kind in MESSAGES else "item_incomplete", detail, int(count))

    def _take_batches(self) -> list[Batch]:
        batches, self._batches = self._batches, []
        waits, self._waits = self._waits, 0
        for table in ("spans", "marks", "samples"):
            if len(events := getattr(self._tables, table)):
                batches.append(Batch.of_columns(table, events.columns(SCHEMAS[table])))
                events.clear()
        if self.is_discarding:
            count = sum(len(rows) for _, rows in batches) - waits
            self.count("dropped_event", "nor on the disk", count)
            batches = []
        for table, rows in self._rows.items():
            try:
                build = Batch.of_tuples if table in EVENT_TABLES else Batch.of_rows
                batches += [build(table, rows)] if rows else []
            except _MALFORMED:
                self.count("skipped_event", "a message from a hook or a backend", len(rows))
        self._rows.clear()
        return [batch for batch in batches if self._is_kept(batch)]

    def _is_kept(self, batch: Batch) -> bool:
        try:
            return bool(batch.checked())
        except ValueError:
            self.count("skipped_event", "their ring was overwritten", batch.rows.num_rows)
            return False
