"""Join begins and ends into spans, in whatever order they arrived.

They wait on disk, in batches, until the last has come. Only their numbers are matched, after a sort
by time if they need one. The batches are then read again, and each begin meets its duration.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, Protocol

import pyarrow as pa

from spanloom.formats._matching import Matcher
from spanloom.formats._spool import Arrivals, Joiner, Numbering
from spanloom.model import engine
from spanloom.model.notices import Notices
from spanloom.model.schema import LABEL, SCHEMAS, Batch, schema_of

# `kind` has its lowest bit set for an end. The other bits tell one tree of async spans from
# another, and are 0 for spans that belong to their track.
EDGES = schema_of(
    track_id=pa.int32(),
    name=LABEL,
    category=LABEL,
    time_ns=pa.int64(),
    kind=pa.int64(),
    correlation=pa.int64(),
    args=pa.string(),
    optional="correlation",
)
_NUMBERS = pa.schema(
    (name, pa.int64())
    for name in ("time_ns", "edge", "kind", "track", "correlation", "args_at", "category", "turn")
)
_HELD_BYTES = 32 << 20


class Lanes(Protocol):
    def pid(self, track_id: int) -> str: ...
    def add_lane(self, pid: str, name: str) -> int: ...


class Pairing:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch.absolute()
        self._arrivals = Arrivals()
        self._sizes: list[int] = []

    def add(self, columns: Sequence[pa.Array]) -> None:
        """As `Events.columns` gives them for `EDGES`."""
        self._arrivals.note(edges := pa.RecordBatch.from_arrays(columns, schema=EDGES))
        with pa.OSFile(str(self._scratch / "edges"), "a" if self._sizes else "w") as file:
            start = file.tell()
            Batch("edges", edges).encode(file)
            self._sizes.append(file.tell() - start)

    def spans(self, lanes: Lanes, notices: Notices) -> Iterator[Batch]:
        if not self._sizes:
            return
        with (self._scratch / "args").open("w+b") as end_args:
            held = self._match(lanes, notices, end_args)
            end_args.flush()
            joiner = Joiner(end_args.fileno())
            for number, edges in enumerate(self._batches()):
                spilled = self._scratch / f"pairs-{number}"
                pairs = (spilled.read_bytes() if spilled.exists() else b"") + held.pop(number, b"")
                for spans in joiner.join(edges, pairs):
                    yield Batch.of_columns("spans", spans.columns(SCHEMAS["spans"]))

    def _match(self, lanes: Lanes, notices: Notices, end_args: BinaryIO) -> dict[int, bytes]:
        """The pairs by their begin's batch, but for those that are spilled."""
        numbering = Numbering()
        matcher = Matcher(lanes, numbering.categories, len(self._sizes))

        def numbered() -> Generator[pa.RecordBatch]:
            for number, edges in enumerate(self._batches()):
                columns, args = numbering.take(edges, number)
                end_args.write(args)
                yield pa.RecordBatch.from_arrays(columns, schema=_NUMBERS)

        in_order = numbered() if self._arrivals.are_in_order else self._sorted(numbered())
        with closing(in_order):
            for batch in in_order:
                matcher.match(batch)
                if matcher.held_bytes > _HELD_BYTES:
                    for number, pairs in matcher.take_pairs().items():
                        with (self._scratch / f"pairs-{number}").open("ab") as file:
                            file.write(pairs)
        matcher.finish()
        notices.add("unmatched_end", matcher.unmatched)
        notices.add("unfinished_span", matcher.unfinished)
        return matcher.take_pairs()

    def _sorted(self, batches: Iterator[pa.RecordBatch]) -> Generator[pa.RecordBatch]:
        with pa.ipc.new_stream(path := str(self._scratch / "numbers"), _NUMBERS) as file:
            for batch in batches:
                file.write_batch(batch)
        pa.default_memory_pool().release_unused()
        with pa.OSFile(path) as source, engine.connect(self._scratch / "spill") as database:
            reader = pa.ipc.open_stream(source)
            rows = database.from_arrow(engine.as_stream(reader)).order("time_ns, turn, edge")
            yield from rows.to_arrow_reader(engine.BATCH_ROWS)

    def _batches(self) -> Generator[pa.RecordBatch]:
        with pa.OSFile(str(self._scratch / "edges")) as file:
            for size in self._sizes:
                yield Batch.decode("edges", file.read_buffer(size)).rows
