"""Every way in which data can be lost, repaired or guessed, and a tally of them."""

from collections import Counter

from spanloom.model.schema import Batch

MESSAGES = {
    "cut_off": "the file ends early; every whole event before the cut was kept",
    "damaged_compression": "the compressed data is damaged, and was read only to near the damage",
    "repaired_event": "events were not valid JSON and were repaired",
    "repaired_separator": "commas between events were spare or missing",
    "repaired_metadata": "the text around the events was not valid JSON and was repaired",
    "skipped_event": "events were damaged beyond repair and were skipped",
    "skipped_metadata": "text around the events could not be read and was skipped",
    "oversized_event": "events were over the size limit and were skipped",
    "missing_phase": 'objects had no "ph" and were skipped',
    "unsupported_phase": "events of a kind that has no table were skipped",
    "unused_metadata": "metadata events described no process or thread and were skipped",
    "invalid_time": 'events had no "ts" that fits 64-bit nanoseconds and were skipped',
    "invalid_counter": "counter values were not numbers and were skipped",
    "missing_id": 'flow events had no "id" and were skipped',
    "unmatched_end": "ends had no open span to close and were skipped",
    "unfinished_span": "spans have no end, or no usable duration, and are kept as unfinished",
    "changed_while_read": "the file kept changing while it was read",
    "shortened_event": "events were too large for the ring, so their name or arguments were cut",
    "dropped_event": "events came from a signal handler while the probe was starting",
    "unrecorded_process": "processes could not be recorded",
    "damaged_ring": "rings were overwritten by their program; later events in them were lost",
    "still_running": "processes outlived the recording; their later events are not in it",
    "nothing_recorded": "the program made no call to spanloom.span, mark or counter",
}


class Notices:
    """Counts by kind, each with the detail of its first case."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._details: dict[str, str] = {}

    def add(self, kind: str, count: int = 1, detail: str = "") -> None:
        if count:
            self.counts[kind] += count
            self._details.setdefault(kind, detail)

    def update(self, later: "Notices") -> None:
        for kind, count in later.counts.items():
            self.add(kind, count, later._details[kind])

    def batch(self) -> Batch:
        return Batch.of_rows(
            "notices",
            (
                {"kind": kind, "count": count, "message": self._message(kind)}
                for kind, count in sorted(self.counts.items())
            ),
        )

    def _message(self, kind: str) -> str:
        detail = self._details[kind]
        return f"{MESSAGES[kind]} ({detail})" if detail else MESSAGES[kind]
