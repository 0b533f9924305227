"""Read a Chrome-format trace as batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanloom.formats.chrome._scan import Scanner
from spanloom.formats.chrome.counters import name_and_unit
from spanloom.formats.chrome.document import Document
from spanloom.formats.chrome.pipeline import BLOCK_BYTES, Pipeline
from spanloom.formats.chrome.tracks import Tracks
from spanloom.formats.pairing import EDGES, Pairing
from spanloom.formats.stream import Stream
from spanloom.model import limits
from spanloom.model._columns import array_of
from spanloom.model.notices import MESSAGES, Notices
from spanloom.model.schema import SCHEMAS, Batch


class ChromeReader:
    """`metadata` is whole once `batches` has been exhausted."""

    def __init__(
        self,
        stream: Stream,
        name: str,
        notices: Notices,
        scratch: Path,
        block_bytes: int = BLOCK_BYTES,
        *,
        more: Iterable[Stream] = (),
        series: Callable[[bytes], tuple[str, str]] = name_and_unit,
    ) -> None:
        """`more` are further slices of the same trace."""
        self._streams, self._name, self._notices = chain([stream], more), name, notices
        self._block_bytes, self._series = block_bytes, series
        self._document = Document(stream, name, notices)
        self._tracks = Tracks()
        self._pairing = Pairing(scratch)
        self._has_events = False

    @property
    def metadata(self) -> dict[str, Any]:
        return self._document.metadata

    def places(self, first: int) -> list[tuple[str, str]]:
        """The pid and tid of the tracks met so far, from id `first`. Their rows come last."""
        return self._tracks.places(first)

    def tids(self, first: int) -> list[str]:
        return [tid for _, tid in self.places(first)]

    def batches(self) -> Iterator[Batch]:
        for stream in self._streams:
            self._document = Document(stream, self._name, self._notices)
            yield from self._events(Pipeline(stream, self._notices, self._block_bytes))
        yield from self._pairing.spans(self._tracks, self._notices)
        yield Batch.of_rows("tracks", self._tracks.rows(self.metadata))

    def _events(self, pipeline: Pipeline) -> Iterator[Batch]:
        has_events = self._document.enter()
        while has_events:
            after_event = False
            for block in pipeline.blocks():
                yield from self._collect(block.scanner)
                self._has_events |= block.has_damaged_event
                after_event = block.scanner.after_event
                if block.offset + block.position > limits.EVENT_BYTES:
                    self._refuse_if_foreign()
            if not pipeline.is_closed:
                self._document.end_inside_events(after_event=after_event)
            has_events = pipeline.is_closed and self._document.leave()
        self._refuse_if_foreign()

    def _refuse_if_foreign(self) -> None:
        rejected = self._notices.counts.keys() & {"missing_phase", "skipped_event"}
        if rejected and not self._has_events:
            raise self._document.refusal('it holds no event with a "ph"')

    def _collect(self, scanner: Scanner) -> Iterator[Batch]:
        self._count(scanner.tally)
        for written in scanner.descriptions.to_list():
            if not self._tracks.describe(written):
                self._notices.add("unused_metadata")
        track_ids = self._tracks.number(scanner.tracks.to_list())
        tables = {"spans": scanner.spans, "marks": scanner.marks, "flow_ends": scanner.flow_ends}
        for events in (*tables.values(), scanner.samples, scanner.edges):
            events.renumber_tracks(track_ids)
        for table, events in tables.items():
            if len(events):
                yield Batch.of_columns(table, events.columns(SCHEMAS[table]))
        if len(scanner.samples):
            yield _samples(scanner, self._series)
        if len(scanner.edges):
            self._pairing.add(scanner.edges.columns(EDGES))

    def _count(self, tally: dict[str, int]) -> None:
        self._has_events |= tally["events"] > 0
        missing_commas = tally["missing_commas"] if self._document.has_brackets else 0
        self._notices.add("repaired_separator", tally["spare_commas"] + missing_commas)
        for kind in tally.keys() & MESSAGES.keys():
            self._notices.add(kind, tally[kind])


def _samples(scanner: Scanner, series: Callable[[bytes], tuple[str, str]]) -> Batch:
    names, units = zip(*map(series, scanner.samples.names.to_list()), strict=True)
    track, name, _, time, value = scanner.samples.columns(
        SCHEMAS["samples"], names=array_of(list(names), pa.string())
    )
    unit = pa.DictionaryArray.from_arrays(
        name.indices, array_of(list(units), pa.string()), safe=False
    )
    return Batch.of_columns("samples", [track, name, unit, time, value])
