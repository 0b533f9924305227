"""The recording's pauses, for rows that are reported long after their time."""

from typing import TYPE_CHECKING

from spanloom.probe.control import Control

if TYPE_CHECKING:
    import pyarrow as pa

_REMEMBERED = 4096
_OPEN = 1 << 62


class Pauses:
    """Of several that came and went between two looks, only the last is known."""

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}  # by start

    def note(self, page: Control) -> None:
        paused_ns, resumed_ns = page.paused_ns, page.resumed_ns
        if not paused_ns:
            return
        if (last := next(reversed(self._ends), paused_ns)) != paused_ns:
            self._ends[last] = min(self._ends[last], max(last, min(resumed_ns, paused_ns)))
        self._ends[paused_ns] = resumed_ns if resumed_ns > paused_ns else _OPEN
        if len(self._ends) > _REMEMBERED:
            del self._ends[next(iter(self._ends))]

    def outside(self, rows: "pa.RecordBatch") -> "pa.RecordBatch":
        """Less the rows that begin within a pause."""
        if not (self._ends and rows.num_rows):
            return rows
        import pyarrow as pa
        import pyarrow.compute as pc

        from spanloom.model._columns import array_of

        first_ns, last_ns = pc.min_max(rows[3]).as_py().values()
        for pause in self._ends.items():
            if pause[0] <= last_ns and pause[1] > first_ns:
                start, end = array_of(list(pause), pa.int64())
                rows = rows.filter(pc.or_(pc.less(rows[3], start), pc.greater_equal(rows[3], end)))
        return rows
