"""Follow a recording to its end, from its start or from where another recorder left off."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from spanloom.model.errors import SpanloomError
from spanloom.probe import control
from spanloom.recorder import books
from spanloom.recorder._drain import RingReader
from spanloom.recorder.offload import Offloader
from spanloom.recorder.rings import TICK_S, RingFolder
from spanloom.store.ledger import Keep
from spanloom.store.outbox import Outbox
from spanloom.store.recording import Recording
from spanloom.store.spool import Quota

# Seconds until it wants to be asked again, or None once the program has ended.
Watch = Callable[[], float | None]

_BALLAST, _MOST_BALLAST_BYTES = "ballast", 16 << 20
_ROOM_BYTES = 64 << 20  # free space at which a full disk is tried again
_STRAGGLER_S = 0.2  # processes that were killed together do not end together
_SILENT_BACKEND_S = 3  # beyond its own patience, at which it normally ends itself


class Outcome(NamedTuple):
    span_count: int
    notices: list[tuple[str, int, str]]
    failure: str | None


class Session:
    def __init__(
        self, rings: RingFolder, notices: list[tuple[str, str]], *, is_late: bool = False
    ) -> None:
        """`rings` must have been claimed. `notices` are kinds and details to add.

        If `is_late`, the program ended at some time while there was no recorder.
        """
        self._is_late = is_late
        self.notices = notices
        self._rings, self._control, self._settings = rings, rings.control, rings.settings
        self._failure: str | None = None
        self._end_ns = 0
        self._is_cut_short = self._is_in_journal = False

    def run(self, watch: Watch, exit_status: Callable[[], int | None]) -> Outcome:
        """Record until the program or the recording ends, and finish the trace."""
        self._reserve_ballast()
        while True:
            try:
                with self._offloading() as (offloader, recording):
                    self._rings.apply_policy()
                    self._follow(offloader, watch)
                    return self._finish(offloader, recording, exit_status())
            except (OSError, SpanloomError) as error:
                self._give_up(error)
            if not self._wait_for_room(watch):
                return self._salvage(exit_status())

    def catch_up(self) -> None:
        """Stand in for a moment, for a program that runs on without a recorder."""
        with self._offloading() as (offloader, _):
            offloader.offload(_any_ring, review=True)
            offloader.commit(even_if_empty=True)

    def is_ending(self) -> bool:
        settings, elapsed_s = self._settings, (time.monotonic_ns() - self._control.start_ns) / 1e9
        if self._control.has_pause(control.DELAYED) and elapsed_s >= settings.delay:
            self._control.set_pause(control.DELAYED, False)
        self._is_cut_short = bool(settings.duration and elapsed_s >= self._deadlines_s()[1])
        return self._is_cut_short or self._control.has_pause(control.ENDING)

    @contextmanager
    def _offloading(self) -> Iterator[tuple[Offloader, Recording | Outbox]]:
        trace, outbox, keep = self._rings.trace, self._settings.outbox, Keep.of(self._settings.kept)
        with closing(
            Outbox(trace, Quota(*outbox)) if outbox else Recording(trace, keep)
        ) as recording:
            offloader = Offloader(self._rings, recording)
            books.begin(offloader, self._rings)
            self._commit_notices(offloader)
            yield offloader, recording

    def _commit_notices(self, offloader: Offloader) -> None:
        for kind, detail in self.notices:
            offloader.count(kind, detail)
        offloader.commit()
        self.notices.clear()

    def _follow(self, offloader: Offloader, watch: Watch) -> None:
        settings, reviewed_s = self._settings, 0.0
        is_wanted = _any_ring if settings.periodic_offload else _ring_in_need
        while True:
            asked = self._control.flushes_asked
            if (patience_s := watch()) is None or self.is_ending():
                return
            is_asked, now_s = asked != self._control.flushes_done, time.monotonic()
            if review := is_asked or now_s - reviewed_s > 4 * TICK_S:
                reviewed_s = now_s
            books.note_pauses(offloader, self._control)
            offloader.offload(_any_ring if is_asked else is_wanted, review=review)
            if is_asked:
                offloader.commit(even_if_empty=True)
                self._control.flushes_done = asked
            self._sleep(offloader, now_s + settings.offload_interval, patience_s)

    def _sleep(self, offloader: Offloader, until_s: float, patience_s: float) -> None:
        now_s, start_s = time.monotonic(), self._control.start_ns / 1e9
        coming = [
            start_s + offset_s for offset_s in self._deadlines_s() if start_s + offset_s > now_s
        ]
        self._rings.sleep(min(until_s, now_s + patience_s, *coming) - now_s)

    def _deadlines_s(self) -> tuple[float, float]:
        return self._settings.delay, self._settings.delay + (self._settings.duration or 0)

    def _finish(
        self, offloader: Offloader, recording: Recording | Outbox, status: int | None
    ) -> Outcome:
        self._announce_end()
        if "end_ns" not in recording.state["job"]:
            self._let_stop(offloader)
            for name, reader in list(offloader.readers.items()):
                offloader.count(
                    "still_running", count=not (reader.is_backend or self._is_cut_short)
                )
                offloader.retire(name)
            end_ns = min(self._end_ns, offloader.latest_ns) if self._is_late else self._end_ns
            books.close(offloader, self._rings, end_ns, status)
        self._commit_notices(offloader)
        recording.sync()
        self._is_in_journal = True
        shutil.rmtree(self._rings.trace / self._rings.spool_name, ignore_errors=True)
        (self._rings.trace / _BALLAST).unlink(missing_ok=True)
        notices = recording.finish()
        self._rings.remove()
        return Outcome(recording.span_count, notices, self._failure)

    def _announce_end(self) -> None:
        self._rings.announce_end()
        self._end_ns = self._end_ns or time.monotonic_ns()

    def _let_stop(self, offloader: Offloader) -> None:
        """Go on draining while backends send what they still hold."""
        began_s = heard_s = time.monotonic()
        while True:
            before = offloader.drained_bytes
            offloader.offload(_any_ring, review=True)
            backends = offloader.state["backends"]
            has_programs = not all(reader.is_backend for reader in offloader.readers.values())
            now_s = time.monotonic()
            heard_s = now_s if offloader.drained_bytes != before else heard_s
            is_early = now_s - began_s < _STRAGGLER_S and not self._is_cut_short
            if not (backends or (has_programs and is_early)):
                return
            patience_s = max((each[1] for each in backends.values()), default=0)
            if now_s - heard_s > patience_s + _SILENT_BACKEND_S:
                return
            self._rings.sleep(min(0.05, 0.001 + (now_s - began_s) / 10))

    def _reserve_ballast(self) -> None:
        """Disk space that is given back to finish the trace with."""
        with suppress(OSError), (self._rings.trace / _BALLAST).open("xb") as file:
            most = _MOST_BALLAST_BYTES // (64 if self._settings.outbox else 1)  # it writes no parts
            size = min(most, shutil.disk_usage(self._rings.trace).free // 4)
            os.posix_fallocate(file.fileno(), 0, size)

    def _give_up(self, error: Exception) -> None:
        self._control.when_full = control.GIVE_UP
        code = getattr(error, "errno", None)
        self._failure = os.strerror(code) if code else str(error)
        if not self._rings.has_trace():
            self._failure = "it was removed while it was being recorded"
        if (notice := ("write_failed", self._failure)) not in self.notices:
            self.notices.append(notice)

    def _wait_for_room(self, watch: Watch) -> bool:
        """False if the recording ended first."""
        retry_s = time.monotonic() + 1
        while (patience_s := watch()) is not None and not self.is_ending():
            if time.monotonic() > retry_s and self._has_room():
                return True
            self._rings.sleep(min(patience_s, TICK_S))
        return False

    def _has_room(self) -> bool:
        try:
            usage = shutil.disk_usage(self._rings.trace)
            return usage.free > min(
                _ROOM_BYTES, usage.total // 2 if self._settings.outbox else _ROOM_BYTES
            )
        except OSError:
            return False

    def _salvage(self, exit_status: int | None) -> Outcome:
        """Finish with what room there is. At worst the journal stays, and opens as it is."""
        self._announce_end()
        with suppress(OSError):
            (self._rings.trace / _BALLAST).unlink()
        for is_discarding in (False, True) if self._has_room() else (True,):
            with suppress(OSError, SpanloomError), self._offloading() as (offloader, recording):
                offloader.is_discarding = is_discarding
                return self._finish(offloader, recording, exit_status)
        if self._is_in_journal or not self._rings.has_trace():
            self._rings.remove()
        return Outcome(0, [], self._failure)


def _any_ring(reader: RingReader) -> bool:
    return True


def _ring_in_need(reader: RingReader) -> bool:
    return reader.is_backend or reader.is_waited_for
