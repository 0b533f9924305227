"""Tracks, numbered in the order first seen."""

from spanloom.model import limits
from spanloom.model.schema import Batch

_COLUMNS = ("process", "thread", "kind", "pid", "tid")


class TrackList:
    def __init__(self) -> None:
        self._ids: dict[tuple[str, ...], int] = {}

    def id_of(self, process: str, thread: str, kind: str, pid: str = "", tid: str = "") -> int:
        key = process, thread, kind, pid or process, tid or thread
        limits.check_tracks(len(self._ids))
        return self._ids.setdefault(key, len(self._ids))

    def batch(self) -> Batch:
        rows = (dict(zip(_COLUMNS, key, strict=True), track_id=n) for key, n in self._ids.items())
        return Batch.of_rows("tracks", rows)
