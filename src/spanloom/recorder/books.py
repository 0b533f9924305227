"""What the recorder itself says in a trace: its clock, its pauses, and what never came."""

import json
import time
from contextlib import suppress

from spanloom.backends.counters import is_selected
from spanloom.backends.profiling import METADATA_SUFFIX
from spanloom.probe.control import Control
from spanloom.recorder.offload import Offloader
from spanloom.recorder.rings import RingFolder


def begin(offloader: Offloader, rings: RingFolder) -> None:
    if not offloader.state["metadata"]:
        offloader.set("metadata", "clock", "CLOCK_MONOTONIC")
        offloader.set("metadata", "baseTimeNanoseconds", time.time_ns() - time.monotonic_ns())
        offloader.set("job", "start_ns", rings.control.start_ns)
        offloader.set("metadata", "items", rings.settings.chosen_items)


def note_pauses(offloader: Offloader, page: Control) -> None:
    """Pauses that came and went between two looks share one row."""
    seen = offloader.state["pauses"]
    resumes, resumed_ns, paused_ns = page.resumes, page.resumed_ns, page.paused_ns
    if count := resumes - seen.get("resumes", 0):
        start_ns = seen.get("since_ns") or min(paused_ns, resumed_ns)
        offloader.place("paused", count, max(start_ns, page.start_ns), resumed_ns)
        offloader.set("pauses", "resumes", resumes)
    offloader.set("pauses", "since_ns", paused_ns if paused_ns > resumed_ns else None)


def close(offloader: Offloader, rings: RingFolder, end_ns: int, exit_status: int | None) -> None:
    state, page, settings = offloader.state, rings.control, rings.settings
    note_pauses(offloader, page)
    if since_ns := state["pauses"].get("since_ns"):
        offloader.place("paused", 1, max(since_ns, page.start_ns), max(since_ns, end_ns))
    if page.end_step and page.steps_seen <= page.first_step:
        offloader.count("no_steps", f"the program made {page.steps_seen:,}")
    had_probe = state["job"].get("has_probe") or page.paused_ns
    if not had_probe and set(settings.chosen_items) <= {"host"}:
        offloader.count("nothing_recorded")
    counters = [(counter["item"], counter["name"]) for counter in state["counters"].values()]
    for pattern in settings.counters:
        if not any(is_selected(item, name, [pattern]) for item, name in counters):
            offloader.count("unknown_counter", pattern)
    _add_metadata(offloader, rings)
    offloader.set("job", "exit_status", exit_status)
    offloader.set("job", "end_ns", end_ns)


def _add_metadata(offloader: Offloader, rings: RingFolder) -> None:
    """What backends have left in the spool. One that was killed may have left half a line."""
    ours = set(offloader.state["metadata"])
    for path in sorted((rings.trace / rings.spool_name).glob(f"*{METADATA_SUFFIX}")):
        with suppress(OSError, ValueError):
            for key, value in map(json.loads, path.read_bytes().splitlines()):
                if key not in ours:
                    offloader.set("metadata", key, value)
