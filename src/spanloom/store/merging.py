"""Join traces into one, without rewriting them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from spanloom.model import engine
from spanloom.model.notices import Notices
from spanloom.model.schema import EVENT_TABLES
from spanloom.store import manifest, sources
from spanloom.store._order import bounds_of, events_of
from spanloom.store.extent import LOST_TIME_NS
from spanloom.store.parts import earliest_ns, reading, write_part
from spanloom.store.stored import StoredTrace


class Member(NamedTuple):
    name: str
    is_file: bool = False
    time_ns: int = 0
    rank: int | None = None
    host: str | None = None


class Merger:
    def __init__(self, folder: Path, place: Callable[[Path, Path], None] = sources.link) -> None:
        self.folder, self._place = folder, place
        self.sources: list[manifest.Source] = []
        self._track_count = self._span_count = 0

    def add(self, trace: StoredTrace, member: Member) -> list[manifest.Placement]:
        """The trace may be closed afterwards. What is returned may be changed until `write`."""
        placements, tracks = [], trace.rows("tracks")
        for source in trace.manifest["sources"]:
            number = len(self.sources)
            was = source.get("placement") or manifest.Placement(
                id=trace.manifest["id"],
                track_id=0,
                span_id=0,
                time_ns=0,
                number=0,
                rank=None,
                host=None,
                is_file=False,
            )
            placement = was | {
                "track_id": was["track_id"] + self._track_count,
                "span_id": self._span_count - source.get("first_span_id", 0),
                "time_ns": was["time_ns"] + member.time_ns,
                "number": number,
                "rank": was["rank"] if member.rank is None else member.rank,
                "host": member.host or was["host"],
                "is_file": member.is_file,
            }
            if "placement" not in source and _has_lost_times(trace):
                placement["has_lost_times"] = True
            parts = {
                table: [
                    part
                    | {"file": self._link(trace, part["file"], f"{table}-{number}-{at:06}.parquet")}
                    for at, part in enumerate(listed)
                ]
                for table, listed in source["parts"].items()
                if table in manifest.TABLES
            }
            metadata = self._link(trace, source["metadata"], f"metadata-{number}.json")
            self.sources.append(
                source
                | {
                    "name": member.name,
                    "metadata": metadata,
                    "parts": parts,
                    "placement": placement,
                }
            )
            self._span_count += sum(part["rows"] for part in parts["spans"])
            placements.append(placement)
        self._track_count += 1 + max((row["track_id"] for row in tracks), default=-1)
        return placements

    def write(self, notices: Notices | None = None, job: manifest.Job | None = None) -> None:
        if notices and notices.counts:
            rows = pa.Table.from_batches([notices.batch().rows])
            parts = self.sources[0]["parts"]["notices"]
            parts.append(write_part(self.folder / f"notices-0-{len(parts):06}.parquet", rows))
        manifest.write(self.folder, self.sources, job)

    def _link(self, trace: StoredTrace, file: str, name: str) -> str:
        self._place(trace.folder / file, self.folder / name)
        return name


def _has_lost_times(trace: StoredTrace) -> bool:
    """Whether some events are at 0, and all others long after."""
    has_zeros = has_others = False
    for table in EVENT_TABLES:
        columns = "track_id", "start_ns" if table == "spans" else "time_ns"
        for part in (part for part in trace.parts(table) if part.rows):
            with reading(part.path):
                if earliest_ns(part.path) > LOST_TIME_NS:
                    has_others = True
                    continue
                for rows in part.batches(columns, engine.BATCH_ROWS):
                    first_ns, _, zero_end = bounds_of(events_of(rows[0], rows[1], None, 0))
                    if first_ns is not None and first_ns <= LOST_TIME_NS:
                        return False
                    has_zeros |= zero_end is not None
                    has_others |= first_ns is not None
    return has_zeros and has_others
