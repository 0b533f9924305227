"""A backend's handle on the recording."""

import itertools
import json
import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from spanloom.backends.counters import Counter, CounterStatus, is_selected
from spanloom.backends.pauses import Pauses
from spanloom.backends.timeline import Guids, Timeline
from spanloom.model import units
from spanloom.model.errors import SettingsError
from spanloom.probe import _writer, arguments, feed

if TYPE_CHECKING:
    import pyarrow as pa

    from spanloom.backends.bulk import Bulk

Value = TypeVar("Value")

METADATA_SUFFIX = ".metadata"
_HELD_ROWS = 512
_LEAST_PERIOD_S = 0.001


class Profiling:
    """Times are those of `time.monotonic_ns()`. Any thread may report."""

    def __init__(
        self,
        item: str,
        options: Mapping[str, str],
        selection: Sequence[str],
        spool: str,
        patience_s: float,
    ) -> None:
        self.item = item
        self.spool = Path(spool)
        """A folder on the trace's disk, which is removed when the recording ends."""
        self.guids = Guids()
        self.early_notices: list[str] = []
        self._options, self._selection, self._patience_s = options, selection, patience_s
        self.period_s = max(_LEAST_PERIOD_S, self.option("period", units.seconds))
        self._attachment = _writer.attached()
        self._categories: set[str] = set()
        self._devices: dict[str, int] = {}
        self._counter_sets: set[str] = set()
        self._counters: dict[int, Counter] = {}
        self._tracks: dict[tuple[str, ...], int] = {}
        self._track_ids: set[int] = set()
        self._numbers = itertools.count()
        self._rows: dict[str, list[object]] = defaultdict(list)
        self._lock = threading.RLock()
        self._timeline = Timeline(self)
        self._bulk: Bulk | None = None
        self._pauses = Pauses()

    def option(self, name: str, read: Callable[[str], Value]) -> Value:
        """The user's value or the default. If `read` raises `ValueError`, nothing is run."""
        try:
            return read(self._options[name])
        except ValueError as error:
            raise SettingsError(f"{self.item}.{name}: {error}") from None

    @property
    def is_recording(self) -> bool:
        """False when the backend was made only for `spanloom items`."""
        return self._attachment is not None

    @property
    def is_enabled(self) -> bool:
        """Whether profiling is on. While it is paused, what is reported is left out."""
        return self._attachment is not None and not self._attachment.control.is_paused()

    def register_category(self, name: str) -> str:
        self._categories.add(name)
        return name

    def register_device(self, name: str, cores: int = 1) -> str:
        self._devices[name] = cores
        return name

    def register_counter_set(self, name: str) -> str:
        self._counter_sets.add(name)
        return name

    def register_counter(
        self,
        counter_id: int,
        category: str,
        name: str,
        *,
        unit: str = "",
        description: str = "",
        device: str | None = None,
        counter_set: str | None = None,
        cores: int | None = None,
        multiplier: float = 1,
        is_delta: bool = False,
    ) -> int:
        """Map an id of the backend's own to a global one, and return that.

        There is a counter for each of `cores`, by default the device's, with consecutive ids.
        """
        known = (self._categories, self._devices, self._counter_sets)
        for owner, registered in zip((category, device, counter_set), known, strict=True):
            if owner is not None and owner not in registered:
                raise LookupError(f"{owner!r} has not been registered")
        count = cores or (self._devices[device] if device else 1)
        if taken := self._counters.keys() & range(counter_id, counter_id + count):
            raise ValueError(f"the counter id {min(taken)} is taken")
        page = self._attachment and self._attachment.control
        first = page.add("next_counter", count) if page else len(self._counters)
        for core in range(count):
            full = f"{device} {name}" if device else str(name)
            full += f"[{core}]" if count > 1 else ""
            texts = str(unit or ""), str(description or ""), str(category)
            facts = *texts, device, counter_set, float(multiplier), bool(is_delta)
            is_enabled = is_selected(self.item, full, self._selection)
            counter = Counter(first + core, self.item, full, *facts, is_enabled)
            self._counters[counter_id + core] = counter
            self.queue("counters", counter._asdict())
        return first

    def counter_status(self, counter_id: int) -> CounterStatus:
        counter = self._counters[counter_id]
        period_us = round(self.period_s * 1e6) if counter.is_enabled else 0
        return CounterStatus(counter_id, counter.uid, counter.is_enabled, period_us)

    def active_counters(self) -> list[CounterStatus]:
        return [status for status in map(self.counter_status, self._counters) if status.is_enabled]

    def directory(self) -> list[dict[str, Any]]:
        return [counter._asdict() for counter in self._counters.values()]

    def report_counters(self, values: Mapping[int, float], time_ns: int | None = None) -> None:
        """Values by the backend's own ids. Those that the user did not select are left out."""
        time_ns = time.monotonic_ns() if time_ns is None else int(time_ns)
        for counter_id, value in values.items():
            if (counter := self._counters[counter_id]).is_enabled and self.is_enabled:
                track = self.track(counter.device or self.item, counter.category, kind="counters")
                scaled = float(value) * counter.multiplier
                self.queue("samples", (track, counter.name, counter.unit, time_ns, scaled))

    def timeline(self) -> Timeline:
        """For events that come as entities and relationships."""
        return self._timeline

    def track(
        self, process: str, thread: str, *, kind: str = "device", pid: str = "", tid: str = ""
    ) -> int:
        """The id of the track with these names, which is made on first use. Ids default to them."""
        with self._lock:
            if (
                key := (str(process), str(thread), kind, str(pid or process), str(tid or thread))
            ) not in self._tracks:
                columns = {"process": key[0], "thread": key[1], "pid": key[3], "tid": key[4]}
                self._tracks[key] = (
                    self._attachment.tracks.add(**columns, kind=kind, rank=None)
                    if self._attachment
                    else next(self._numbers)
                )
                self._track_ids.add(self._tracks[key])
            return self._tracks[key]

    def checked(self, track: int) -> int:
        if track not in self._track_ids:
            raise LookupError(f"{track!r} did not come from `track`")
        return int(track)

    def span(
        self,
        track: int,
        name: str,
        start_ns: int,
        end_ns: int,
        *,
        category: str = "",
        args: Mapping[str, object] | None = None,
    ) -> None:
        if end_ns < start_ns:
            raise ValueError(f"the span {name!r} ends before it starts")
        if self.is_enabled:
            times = int(start_ns), int(end_ns) - int(start_ns)
            self.queue(
                "spans", (self.checked(track), str(name), str(category), *times, None, _json(args))
            )

    def mark(
        self,
        track: int,
        name: str,
        time_ns: int,
        *,
        category: str = "",
        args: Mapping[str, object] | None = None,
    ) -> None:
        if self.is_enabled:
            self.queue(
                "marks", (self.checked(track), str(name), str(category), int(time_ns), _json(args))
            )

    def add_rows(self, table: str, rows: "pa.RecordBatch", *, heeds_pauses: bool = True) -> None:
        """Any number of rows of a stored table, with tracks from `track`. It is far quicker."""
        from spanloom.backends.bulk import Bulk
        from spanloom.model.schema import Batch

        if not self._attachment:
            return
        with self._lock:
            page, stem = self._attachment.control, self.spool / self.item
            self._bulk = self._bulk or Bulk(page, stem, self.keep_alive)
            self._pauses.note(page)
            if (rows := self._pauses.outside(rows) if heeds_pauses else rows).num_rows:
                self._bulk.send(Batch(table, rows))

    def set_metadata(self, key: str, value: object) -> None:
        """A JSON value for the finished trace's `metadata`. The recorder's own keys stay."""
        text, path = json.dumps(value), self.spool / f"{self.item}{METADATA_SUFFIX}"
        if self.is_recording:
            with self._lock, path.open("a") as file:
                file.write(f"[{json.dumps(str(key))}, {text}]\n")

    def notice(self, message: str, count: int = 1, kind: str = "item_incomplete") -> None:
        """Tell the user of something that could not be recorded."""
        if not self.is_recording:
            self.early_notices.append(message)
        feed.notice(kind, f"{self.item}: {message}", count)

    def keep_alive(self) -> None:
        """Start the backend's patience afresh, during long work. Only calls are timed."""
        if threading.current_thread() is threading.main_thread():
            signal.alarm(math.ceil(self._patience_s))

    def commit(self) -> None:
        """Hand over what has been reported. This follows each call of the backend anyway."""
        with self._lock:
            if self._attachment:
                self._pauses.note(self._attachment.control)
            rows, self._rows = self._rows, defaultdict(list)
            for section in sorted(rows):  # "began" before "ended"
                feed.send(section, rows[section])

    def queue(self, section: str, row: object) -> None:
        """One row, as `probe/feed.py` describes it."""
        with self._lock:
            self._rows[section].append(row)
            if len(self._rows[section]) >= _HELD_ROWS:
                self.commit()


def _json(args: Mapping[str, object] | None) -> str:
    return arguments.encode(dict(args)) if args else "{}"
