"""Every way in which data can be lost, repaired or guessed, and a tally of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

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
    "dropped_event": "events found no room in the buffer and were dropped",
    "overwritten_event": "events were older than what the flight recorder keeps",
    "unsupported_packet": "packets of a kind that has no table were skipped",
    "damaged_packet": "packets were malformed, and were read only up to the damage",
    "damaged_stream": "the stream is damaged, and was read only up to the damage",
    "missed_inference": "inferences were counted, but the timeline was off or Arm NN dropped them",
    "not_written": "files are empty; XRT writes them only when the program exits cleanly",
    "device_buffer_full": "the device's trace buffer filled, so its later events are missing",
    "assumed_clock": "the file has no clock rate, so 1000 MHz is assumed; --clock-mhz sets it",
    "unnamed_slots": "trace units have unknown events; --slots or --metrics names them",
    "absent_tile": "tiles that were given slots are not in the trace",
    "trace_overrun": "times a tile's trace backed up and lost events",
    "damaged_word": "words were damaged and skipped; later times may be early until the next start",
    "skipped_stream": "streams could not be decoded and were skipped",
    "unaligned_stream": "streams have no start, so their times are not aligned with the others",
    "joined_run": "times a tile's timer went back; each later run follows the one before",
    "missing_slice": "slices of the trace are not in the folder",
    "skipped_file": "files in the folder could not be read as traces and were skipped",
    "guessed_rank": "files gave no rank, so they were numbered in the order of their names",
    "clocks_aligned": "clocks were shifted so that matching collectives end together",
    "clocks_unaligned": "sets of clocks share no collective, so they may be off",
    "clocks_measured": "hosts' clocks were measured, and their offset and drift corrected",
    "not_fetched": "the rest of the recording is on its host; `spanloom fetch` brings it",
    "left_out": "older events are left out while the viewer follows the recording",
    "buffer_wait": "times the program waited for room in its buffer; nothing was lost",
    "small_buffer": "processes got a smaller buffer, since shared memory is short",
    "no_shared_memory": "shared memory is full or missing",
    "paused": "times the recording was paused",
    "no_steps": "no step was recorded",
    "steps_recounted": "some steps were selected by the optimizer, before the program marked one",
    "write_failed": "the trace could not be written for a time",
    "recorder_died": "times the recorder died; its journal and buffers were recovered",
    "still_recording": "the recording goes on; this is the trace so far",
    "recorder_stopped": "the recorder does not answer, so what is still in the buffers is missing",
    "recording_cut_off": "the recording was never finished; its last second may be missing",
    "damaged_journal": "the journal is damaged, and was read only up to the damage",
    "item_unavailable": "an item cannot be recorded here",
    "item_failed": "an item failed, and recorded nothing more",
    "item_incomplete": "an item could not record everything",
    "unknown_counter": "a pattern selected no counter",
    "unrecorded_process": "processes could not be recorded",
    "damaged_ring": "rings were overwritten by their program; later events in them were lost",
    "still_running": "processes outlived the recording; their later events are not in it",
    "nothing_recorded": "the program made no call to spanloom.span, mark or counter; "
    "--item torch or --item python needs none",
}


def message_of(kind: str, detail: str) -> str:
    return f"{MESSAGES[kind]} ({detail})" if detail else MESSAGES[kind]


def notice_row(kind: str, count: int, detail: str = "", **place: int) -> dict[str, object]:
    return {"kind": kind, "count": count, "message": message_of(kind, detail), **place}


def notice_totals(rows: Iterable[Mapping[str, Any]]) -> list[tuple[str, int, str]]:
    totals: Counter[tuple[str, str]] = Counter()
    for row in rows:
        totals[row["kind"], row["message"]] += row["count"]
    return [(kind, count, message) for (kind, message), count in sorted(totals.items())]


class Notices:
    """Counts by kind, each with the detail of its first case."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._details: dict[str, str] = {}

    def add(self, kind: str, count: int = 1, detail: str = "") -> None:
        if count:
            self.counts[kind] += count
            self._details.setdefault(kind, detail)

    def detail(self, kind: str) -> str:
        return self._details.get(kind, "")

    def update(self, later: "Notices") -> None:
        for kind, count in later.counts.items():
            self.add(kind, count, later._details[kind])

    def batch(self) -> Batch:
        return Batch.of_rows(
            "notices",
            (
                notice_row(kind, count, self._details[kind])
                for kind, count in sorted(self.counts.items())
            ),
        )
