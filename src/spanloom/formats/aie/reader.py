"""Read files of raw words, as spans on a track for each slot of each tile."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanloom.aie.metrics import SLOTS
from spanloom.formats.aie import _frames, detect
from spanloom.formats.aie._frames import Decoder, Unit
from spanloom.formats.aie._packets import Packets
from spanloom.formats.aie.config import Slots
from spanloom.formats.aie.context import Choices, Context
from spanloom.formats.aie.meaning import Meaning
from spanloom.formats.stream import HEAD_BYTES, Stream, as_utf8, open_unpacked
from spanloom.formats.tracks import TrackList
from spanloom.model import limits, progress
from spanloom.model._columns import array_of
from spanloom.model.errors import NotATraceError, TraceError, naming
from spanloom.model.notices import Notices, notice_row
from spanloom.model.schema import SCHEMAS, Batch

_BLOCK_BYTES, _BATCH_SPANS = 1 << 20, 1 << 16
_MODULES = ("core", "memory", "interface", "memory_tile", "interface")
_MODES = {-1: "unknown", 0: "event-time", 1: "event-pc", 2: "execution", 3: "undefined"}
_DEVICE = re.compile(r"aie_trace_(?:gmio_|plio_)?(\d{1,6})_\d+\.")
_NO_CHOICES = Choices()


def read_words(
    stream: Stream,
    name: str,
    tracks: TrackList,
    notices: Notices,
    metadata: dict[str, Any],
    beside: Path | None,
) -> Iterator[Batch]:
    """`beside` is the file's own path, if it has one."""
    reader = _Reader(tracks, notices, _NO_CHOICES, None)
    yield from reader.read(stream, name, beside)
    yield from reader.finish(metadata)


def read_files(
    paths: Sequence[Path],
    tracks: TrackList,
    notices: Notices,
    metadata: dict[str, Any],
    *,
    host_zero_ns: int | None = None,
    choices: Choices | None = None,
) -> Iterator[Batch]:
    """Those of one run. With `choices`, the user named them, so one must be raw words."""
    reader, refusals = _Reader(tracks, notices, choices or _NO_CHOICES, host_zero_ns), 0
    for path in paths:
        with naming(path):
            file, size = io.FileIO(path), path.stat().st_size
        with file, progress.task(f"Decoding {path.name}", size or None) as advance:
            try:
                yield from reader.read(
                    open_unpacked(file, str(path), notices, advance), str(path), path
                )
            except NotATraceError as error:
                if choices and (refusals := refusals + 1) == len(paths):
                    raise
                notices.add("skipped_file", 1, str(error))
    yield from reader.finish(metadata)


def _pieces(stream: Stream, packets: Packets, is_text: bool, notices: Notices) -> Iterator[None]:
    """Adds the next words each time."""
    rest = b""
    while data := stream.read(_BLOCK_BYTES):
        if is_text:
            data, end = rest + data, max(data.rfind(letter) for letter in b"\n\r ,;\t") + 1
            end += len(rest) if end or len(rest) > _BLOCK_BYTES else 0
            packets.add_text(data[:end])
            rest = data[end:]
        else:
            packets.add_binary(data)
            notices.add("cut_off", len(data) % 4 > 0)
        yield
    if len(rest.removeprefix(b"0x")) >= 8:
        packets.add_text(rest)
    elif rest.strip(b"0x"):  # no writer ends on a short word without a line feed
        notices.add("cut_off")
    packets.has_ended = True
    yield


class _Reader:
    def __init__(
        self, tracks: TrackList, notices: Notices, choices: Choices, host_zero_ns: int | None
    ) -> None:
        self._tracks, self._notices = tracks, notices
        self._choices, self._host_zero_ns = choices, host_zero_ns
        self._decoder = Decoder(self)
        self._contexts: dict[int, Context] = {}
        self._meanings: dict[int, Meaning] = {}
        self._labels: dict[str, int] = {}
        self._first_timer: int | None = None
        self._doubt_ns: int | None = None

    def read(self, stream: Stream, name: str, path: Path | None) -> Iterator[Batch]:
        decoder, packets, notices = self._decoder, Packets(), self._notices
        while (head := stream.peek(HEAD_BYTES)) and not head.strip(b"0x\0\r\n"):
            stream.read(head.rfind(b"\n") + 1 or len(head))  # padding
        if not (form := detect.form_of(head)):
            held = (
                "is not raw AI Engine trace" if head.strip() else "is empty: nothing was captured"
            )
            raise NotATraceError(f"{name}: {held}")
        decoder.device = int(found[1]) if path and (found := _DEVICE.match(path.name)) else 0
        if decoder.device not in self._contexts:
            self._contexts[decoder.device] = Context(self._choices, path, decoder.device, notices)
        known = len(decoder.units)
        for _ in _pieces(
            as_utf8(stream) if form == "text" else stream, packets, form == "text", notices
        ):
            while decoder.decode(packets, _BATCH_SPANS):
                yield self._spans()
            yield self._spans()
            if len(decoder.units) > limits.TRACE_UNITS:
                raise TraceError(f"{name}: has over {limits.TRACE_UNITS:,} trace units")
        notices.add("damaged_word", packets.dropped)
        if packets.short and not notices.counts["cut_off"]:
            notices.add("cut_off")
        units = list(decoder.units.values())[known:]
        if not packets.ends_padded and any(unit.mode < 2 and not unit.has_stop for unit in units):
            notices.add("device_buffer_full", 1, "no stop and no padding; try a larger buffer")

    def finish(self, metadata: dict[str, Any]) -> Iterator[Batch]:
        decoder, notices = self._decoder, self._notices
        while decoder.finish(_BATCH_SPANS):
            yield self._spans()
        yield self._spans(has_ended=True)
        units = [unit for _, unit in sorted(decoder.units.items())]
        yield Batch.of_rows("marks", (mark for unit in units for mark in self._marks(unit)))
        yield Batch.of_rows("notices", (self._hole(*hole) for hole in decoder.holes))
        overruns = sum(unit.overruns for unit in units)
        notices.add("trace_overrun", overruns - len(decoder.holes))
        notices.add("damaged_word", decoder.damaged)
        notices.add("skipped_event", decoder.skipped, "words before a unit's first start")
        notices.add("joined_run", decoder.joined)
        notices.add("unfinished_span", decoder.cut, "those of tiles keep the cycles seen")
        for unit in units:
            notices.add("unaligned_stream", unit.is_unaligned, _named(unit))
        skipped = [
            f"{_named(u)} is in {_MODES[u.mode]} mode" for u in units if u.mode not in (0, 1)
        ]
        notices.add("skipped_stream", len(skipped), "; ".join(skipped[:8]))
        for context in self._contexts.values():
            present = {_address(unit)[1:] for unit in units}
            for absent in context.unmatched(present):
                notices.add("absent_tile", 1, absent)
        clocks = [context.clock_mhz for context in self._contexts.values()]
        notices.add("assumed_clock", None in clocks)
        if self._host_zero_ns is not None and self._doubt_ns is None:
            notices.add("unaligned_stream", bool(units), "no timer samples tie them to the host")
        metadata["aie"] = {
            "clock_mhz": next(filter(None, clocks), 1000),
            "timer_error_ns": self._doubt_ns,
            "streams": list(map(self._described, units)),
        }

    def begin(self, unit: Unit) -> None:
        device, column, row, module = _address(unit)
        context = self._contexts[device]
        slots = context.slots(column, row, module)
        self._notices.add("unnamed_slots", not slots, _named(unit))
        self._meanings[unit.key] = meaning = Meaning(slots or Slots(("",) * SLOTS))
        # XRT's first generation beats a counter to keep the stream alive.
        beats = meaning.mask("PERF_CNT_0") if context.has_heartbeat else 0
        unit.describe(
            meaning.mask("INSTR_CALL"), meaning.mask("INSTR_RETURN"), meaning.pairs, beats
        )
        # An event that never fires has a track too, which shows that it was watched.
        for slot, event in enumerate(slots.events if slots else ()):
            if event and not beats >> slot & 1:
                self._track(unit, slot)
        cycle_ns = 1000 / (context.clock_mhz or 1000)
        if self._host_zero_ns is None:
            unit.place(0, 0, cycle_ns)
        elif context.timers and context.timers.tiles and not unit.is_unaligned:
            sample, measured_ns = context.timers.fit(column, row)
            unit.place(sample.timer, self._host_zero_ns + sample.time_ns, measured_ns or cycle_ns)
            self._doubt_ns = max(self._doubt_ns or 0, sample.doubt_ns)
        else:
            if self._first_timer is None and not unit.is_unaligned:
                self._first_timer = unit.start_timer
            first = 0 if unit.is_unaligned else self._first_timer or 0
            unit.place(first, self._host_zero_ns, cycle_ns)

    def lane(self, unit: Unit, number: int) -> tuple[int, int, int]:
        lane = self._meanings[unit.key].lanes[number]
        return self._track(unit, number), self._label(lane.name), self._label(lane.category)

    def function(self, unit: Unit, called: int, returned: int) -> int:
        """A return lies within its function. A call's address may be the caller's."""
        name = self._symbol(unit, called, only_at_entry=True) or self._symbol(unit, returned)
        return self._label(name or f"function{f' returning at {returned:#x}' * (returned >= 0)}")

    def _symbol(self, unit: Unit, address: int, *, only_at_entry: bool = False) -> str | None:
        device, column, row, _ = _address(unit)
        symbols = self._contexts[device].symbols(column, row)
        return symbols.name_at(address, only_at_entry=only_at_entry) if symbols else None

    def _label(self, text: str) -> int:
        return self._labels.setdefault(text, len(self._labels))

    def _track(self, unit: Unit, number: int) -> int:
        device, column, row, module = _address(unit)
        tile = f"{device}:" * bool(device) + f"{column},{row}"
        thread = f"{module}: {self._meanings[unit.key].lanes[number].track}"
        tid = f"{module}.{number if number < SLOTS else chr(ord('a') + number - SLOTS)}"
        return self._tracks.id_of(f"AIE tile {tile}", thread, "device", tile, tid)

    def _spans(self, *, has_ended: bool = False) -> Batch:
        self._decoder.name_functions(has_ended)
        spans, labels = self._decoder.spans, array_of(list(self._labels), pa.string())
        columns = spans.columns(SCHEMAS["spans"], labels, labels)
        spans.clear()
        return Batch.of_columns("spans", columns)

    def _marks(self, unit: Unit) -> Iterator[dict[str, object]]:
        """Event-PC mode has no times, so each slot's count at an address is a mark at the start."""
        counts: Counter[tuple[int, int]] = Counter()
        for frame, count in unit.counts.items():
            counts.update(
                {(n, frame & 0x3FFFF): count for n in range(SLOTS) if frame >> 18 + n & 1}
            )
        for (slot, address), count in sorted(counts.items()):
            args = {"pc": address, "count": count, "function": self._symbol(unit, address)}
            yield {
                "track_id": self._track(unit, slot),
                "name": self._meanings[unit.key].events[slot],
                "category": "aie_pc",
                "time_ns": unit.time_of(unit.start_timer),
                "args": json.dumps({key: each for key, each in args.items() if each is not None}),
            }

    def _hole(self, unit: Unit, start: int, end: int) -> dict[str, object]:
        track = self._track(unit, _frames.WINDOW)
        return notice_row(
            "trace_overrun",
            1,
            track_id=track,
            start_ns=unit.time_of(start),
            end_ns=unit.time_of(end),
        )

    def _described(self, unit: Unit) -> dict[str, object]:
        told: dict[str, object] = dict(
            zip(("device", "column", "row", "module"), _address(unit), strict=True)
        )
        told["mode"] = _MODES[unit.mode]
        if meaning := self._meanings.get(unit.key):
            told["slots"] = meaning.events
            told |= {key: getattr(unit, key) for key in ("start_timer", "overruns", "has_stop")}
        return told | ({"length_cycles": unit.length_cycles} if unit.mode == 0 else {})


def _address(unit: Unit) -> tuple[int, int, int, str]:
    key = unit.key
    return key >> 32, key >> 21 & 127, key >> 16 & 31, _MODULES[key >> 12 & 7]


def _named(unit: Unit) -> str:
    _, column, row, module = _address(unit)
    return f"the {module.replace('_', ' ')} unit of tile {column},{row}"
