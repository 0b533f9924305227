"""Bring a trace that is not whole up to date, whether its recorder lives or not."""

import subprocess
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from spanloom.model.children import child_environment
from spanloom.model.errors import SpanloomError
from spanloom.probe import control
from spanloom.recorder.rings import RingFolder
from spanloom.recorder.standby import helper_command
from spanloom.store import manifest

_FLUSH_S = 3  # a recorder that is stopped never answers
_FINISH_S = 15


def find_rings(trace: Path) -> RingFolder | None:
    progress = manifest.read(trace).get("recording")
    return RingFolder.of(trace, progress["rings"]) if progress else None


def settle(trace: Path, *, finish_s: float = _FINISH_S) -> str:
    """Have all that the rings hold put in the trace. Returns the notice for it, if not whole."""
    if not (rings := find_rings(trace)):
        return "recording_cut_off"
    with closing(rings):
        page, began_s = rings.control, time.monotonic()
        ticket = page.add("flushes_asked") + 1
        page.wake()
        while page.flushes_done < ticket and not page.is_closed:
            if rings.claim():
                with suppress(OSError, SpanloomError):  # then it is read as it is
                    carry_on(rings, to_the_end=False)
                break
            is_going_on = rings.has_program() and not page.has_pause(control.ENDING)
            if time.monotonic() - began_s > (_FLUSH_S if is_going_on else finish_s):
                return "recorder_stopped"
            time.sleep(0.002)
    return "still_recording"


def _start_recovery(item: str, rings: RingFolder, helpers: ExitStack) -> None:
    """Have a new backend bring in the files that its dead one had not got to."""
    helper = subprocess.Popen(
        helper_command("recover", rings.path, rings.trace_descriptor, item),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        pass_fds=[rings.trace_descriptor],
        env=child_environment(),
    )
    helpers.enter_context(helper)
    helpers.callback(helper.kill)
    assert helper.stdout
    helper.stdout.readline()


def carry_on(rings: RingFolder, *, to_the_end: bool) -> None:
    """Take a dead recorder's place. A trace whose program has ended is always finished."""
    from spanloom.recorder.session import Session
    from spanloom.store.recording import remove_unused

    if not rings.has_trace() or rings.control.is_closed:
        rings.remove()
    elif "recording" not in manifest.read(rings.trace):
        remove_unused(rings.trace)
        rings.remove()
    else:
        session = Session(rings, [], is_late=not (to_the_end or rings.has_program()))
        if to_the_end or not rings.has_program() or session.is_ending():
            session.notices.append(("recorder_died", ""))
            with ExitStack() as helpers:
                for item in () if to_the_end else rings.settings.chosen_items:
                    if (rings.trace / rings.spool_name / item).is_dir():
                        _start_recovery(item, rings, helpers)
                session.run(rings.watch_program, lambda: None)
        else:
            session.catch_up()
