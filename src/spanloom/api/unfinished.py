"""Open a trace that is being recorded, or whose recorder died."""

import os
from functools import partial
from pathlib import Path

from spanloom.export import origins
from spanloom.model.errors import TraceError
from spanloom.recorder.recovery import settle
from spanloom.remote import ticket
from spanloom.store import cache, manifest, spool
from spanloom.store.ledger import Ledger

_ATTEMPTS = 100  # each fails only if the recorder moves on within it


class _MovedOnError(Exception):
    pass


def snapshot_of(folder: Path, newest_events: int | None) -> tuple[cache.Entry | None, bool]:
    """The trace so far, and whether that is good for this one use only. None if it is whole.

    With `newest_events`, a recording that goes on is cut to about that many.
    """
    state = ticket.state_of(folder) or settle(folder)
    is_within_reach = state != "recording_cut_off"

    def fill(key: object, target: Path) -> None:
        try:
            ledger = Ledger(folder)
            if newest_events and is_within_reach:
                ledger.leave_out(newest_events)
            ledger.copy_to(target)
        except FileNotFoundError as error:
            raise _MovedOnError(error.filename) from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise TraceError(f"{folder}: the journal is damaged or not spanloom's") from error
        if "end_ns" not in ledger.state["job"]:
            ledger.count(state)
        ledger.source["of"] = origins.parts_of(origins.listed_in(ledger.source), key)
        ledger.conclude()

    for _ in range(_ATTEMPTS):
        if "recording" not in (found := manifest.read(folder)):
            return None, False
        try:
            key = os.urandom(16) if is_within_reach else (found["id"], _journal_version(folder))
            return cache.Entry(key, partial(fill, key)), is_within_reach
        except (_MovedOnError, FileNotFoundError) as error:
            missing = error
    raise TraceError(f"{folder}: a file is missing ({missing}); copy it again")


def _journal_version(folder: Path) -> object:
    numbers = spool.segment_numbers(folder)
    found = (spool.segment_path(folder, number).stat() for number in numbers)
    return str(folder.resolve()), [(status.st_size, status.st_ctime_ns) for status in found]
