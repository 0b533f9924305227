"""Read a Perfetto protobuf trace as batches: its track events, counters and flows."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spanloom.formats.detection import Header, parsed_header
from spanloom.formats.draining import drained
from spanloom.formats.pairing import EDGES, Pairing
from spanloom.formats.perfetto._packets import Decoder
from spanloom.formats.perfetto._wire import fields_of, first_field
from spanloom.formats.stream import Stream, zstd_module
from spanloom.model import engine, limits
from spanloom.model.notices import Notices
from spanloom.model.schema import EVENT_TABLES, PERFETTO_HEADER_FIELD, SCHEMAS, Batch

Fields = dict[int, Any]

_BLOCK_BYTES = 4 << 20
_UNITS = {1: b"ns", 3: b"B"}
_MOST_ANCESTORS = 64
_KINDS = {
    1: "ftrace",
    2: "process tree",
    7: "system statistics",
    33: "configuration",
    35: "statistics",
}


class PerfettoReader:
    def __init__(self, stream: Stream, notices: Notices, scratch: Path) -> None:
        self.header: Header | None = None
        self._stream, self._notices, self._scratch = stream, notices, scratch.absolute()
        self._decoder, self._pairing = Decoder(self, PERFETTO_HEADER_FIELD), Pairing(scratch)
        self._packed_bytes = self._unpacked_bytes = 0
        self._described: dict[int, Fields] = {}
        self._threads: dict[tuple[object, object], int] = {}
        self._ids: dict[object, int] = {}
        self._keys: list[object] = []
        self._counters: dict[int, tuple[int, bytes, bytes, int, bool]] = {}
        self._names, self._named_at = dict[object, str](), 0
        self._links: pq.ParquetWriter | None = None
        self._pending = self._read_block(b"")  # our own header is in the first packet

    @property
    def metadata(self) -> dict[str, Any]:
        found = (self.header or {}).get("metadata")
        return found if isinstance(found, dict) else {}

    def tids(self, first: int) -> list[str]:
        return (
            [self._row(key)["tid"] for key in list(self._ids)[first:]]
            if first < len(self._ids)
            else []
        )

    def batches(self) -> Iterator[Batch]:
        while True:
            limits.check_tracks(max(len(self._ids), len(self._described) // 2))
            yield from self._collect()
            if self._pending is None:
                break
            self._pending = self._read_block(self._pending)
        yield from self._pairing.spans(self, self._notices)
        yield from self._linked()
        for kind, count in self._decoder.tally.items():
            self._notices.add(kind, count)
        others = sorted(self._decoder.others.items(), key=lambda each: -each[1])
        most = ", ".join(_KINDS.get(field, f"field {field}") for field, _ in others[:3])
        self._notices.add("unsupported_packet", sum(count for _, count in others), f"mostly {most}")
        yield Batch.of_rows(
            "tracks", (self._row(key) | {"track_id": n} for key, n in self._ids.items())
        )

    # For the decoder.

    def describe(self, message: bytes) -> None:
        fields = fields_of(message)
        nested = {number: fields_of(fields[number]) for number in (3, 4, 8) if number in fields}
        self._described.setdefault(int(fields.get(1, 0)), {}).update(fields | nested)
        if thread := nested.get(4):
            self._threads.setdefault((thread.get(1, 0), thread.get(2, 0)), int(fields.get(1, 0)))

    def thread_of(self, uuid: int, pid: int | None, tid: int | None, name: bytes = b"") -> int:
        """The uuid of a thread that is named by its ids. They default to those of `uuid`."""
        own = self._described.get(uuid, {}).get(4, {})
        ids = own.get(1, 0) if pid is None else pid, own.get(2, 0) if tid is None else tid
        if ids not in self._threads:
            self._threads[ids] = hash(ids) | 1
            self._described[self._threads[ids]] = {4: {1: ids[0], 2: ids[1], 5: name}}
        return self._threads[ids]

    def note_header(self, text: bytes) -> None:
        self.header = self.header or parsed_header(text)

    def unpack(self, packed: bytes, is_zstd: bool) -> bytes:
        zstd = zstd_module()
        inflater: Any = zstd.ZstdDecompressor() if is_zstd else zlib.decompressobj()
        try:
            packets: bytes = inflater.decompress(packed, limits.EVENT_BYTES)
        except (zlib.error, zstd.ZstdError) as error:
            raise ValueError from error
        self._notices.add("damaged_compression", not inflater.eof)
        self._packed_bytes += len(packed)
        self._unpacked_bytes += len(packets)
        limits.check_expansion(self._packed_bytes, self._unpacked_bytes)
        return packets

    def track_of(self, uuid: int, sequence: int) -> int:
        return self._ids.setdefault(uuid or f"sequence {sequence}", len(self._ids))

    def counter_of(self, uuid: int) -> tuple[int, bytes, bytes, int, bool]:
        """Its parent's track, then its name, unit, multiplier and whether it is incremental."""
        if uuid not in self._counters:
            own = self._described.get(uuid, {})
            counter = own.get(8, {})
            unit = _text(counter.get(6)).encode() or _UNITS.get(counter.get(3), b"")
            track = self.track_of(int(own.get(5, uuid)), 0)
            self._counters[uuid] = (
                track,
                _name(own).encode(),
                unit,
                int(counter.get(4) or 1),
                bool(counter.get(5)),
            )
        return self._counters[uuid]

    # For the pairing of async spans.

    def pid(self, track_id: int) -> str:
        if track_id >= len(self._keys):
            self._keys = list(self._ids)
        return str(self._row(self._keys[track_id])["pid"])

    def add_lane(self, pid: str, name: str) -> int:
        limits.check_tracks(len(self._ids))
        return self._ids.setdefault((pid, name, len(self._ids)), len(self._ids))

    def _read_block(self, pending: bytes) -> bytes | None:
        """What is left over for the next, or None at the end."""
        more = self._stream.read(max(_BLOCK_BYTES, len(pending)))
        data = pending + more
        rest = data[self._decoder.feed(data) :]
        if rest[:1] not in (b"", b"\n") or len(rest) > limits.EVENT_BYTES:
            self._notices.add(
                "skipped_event", detail=f"all from byte {self._stream.position - len(rest):,}"
            )
            return None
        self._notices.add("cut_off", bool(rest and not more))
        return rest if more else None

    def _collect(self) -> Iterator[Batch]:
        decoder = self._decoder
        yield from drained(decoder, *EVENT_TABLES)
        if len(decoder.edges):
            self._pairing.add(decoder.edges.columns(EDGES))
            decoder.edges.clear()
        if len(decoder.links):
            schema = SCHEMAS["flow_ends"]
            self._links = self._links or pq.ParquetWriter(self._scratch / "links", schema)
            self._links.write_batch(
                pa.RecordBatch.from_arrays(decoder.links.columns(schema), schema=schema)
            )
            decoder.links.clear()

    def _linked(self) -> Iterator[Batch]:
        """A flow runs in the order of time, which need not be that of its packets."""
        if not self._links:
            return
        self._links.close()
        with engine.connect(self._scratch / "spill") as database:
            ends = database.sql(f"""
                SELECT * REPLACE (if(role = 1 AND coalesce(lag(role) OVER (
                    PARTITION BY flow_id ORDER BY time_ns, role), 2) = 2, 0, role)::INTEGER AS role)
                FROM {engine.read_parquet([self._scratch / "links"])} ORDER BY time_ns, flow_id""")
            for batch in ends.to_arrow_reader(engine.BATCH_ROWS):
                track, name, category, *rest = batch.columns
                labels = name.dictionary_encode(), category.dictionary_encode()
                yield Batch.of_columns("flow_ends", [track, *labels, *rest])

    def _row(self, key: object) -> dict[str, Any]:
        """A track takes its process from the nearest ancestor that has one."""
        if isinstance(key, tuple):
            return {"pid": key[0], "tid": key[1], "thread": key[1], "kind": "async"}
        own = self._described.get(key, {}) if isinstance(key, int) else {}
        line, pid = own, None
        for _ in range(_MOST_ANCESTORS):
            pid = (line.get(4) or line.get(3) or {}).get(1)
            if pid is not None or 5 not in line:
                break
            line = self._described.get(line[5], {})
        is_process = 3 in own and 4 not in own
        tid = "" if is_process else own[4].get(2, "") if 4 in own else key
        return {
            "pid": "" if pid is None else str(pid),
            "tid": str(tid),
            "process": self._process_names().get(pid),
            "thread": None if is_process else _text(own.get(4, {}).get(5)) or _name(own) or None,
            "kind": "thread" if 4 in own or is_process else "counters" if 8 in own else "async",
        }

    def _process_names(self) -> dict[object, str]:
        if self._named_at != len(self._described):
            processes = (each for each in self._described.values() if 3 in each)
            self._names = {
                each[3].get(1): name
                for each in processes
                if (name := _text(each[3].get(6)) or _name(each))
            }
            self._named_at = len(self._described)
        return self._names


def first_header(stream: Stream) -> Header | None:
    try:
        return parsed_header(
            fields_of(first_field(stream.peek(_BLOCK_BYTES)))[PERFETTO_HEADER_FIELD]
        )
    except (ValueError, KeyError, TypeError):
        return None


def _name(descriptor: Fields) -> str:
    return _text(descriptor.get(2) or descriptor.get(10))


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else ""
