"""Bring XRT's files into the recording, each once it is whole."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spanloom.backends.profiling import Profiling
from spanloom.backends.xrt.arrivals import Arrival, Arrivals
from spanloom.backends.xrt.clock import Clock
from spanloom.formats.aie.detect import programs_in
from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt import reader
from spanloom.formats.xrt.detect import PROFILE, WORDS_NAME, is_first_dump, place_of
from spanloom.formats.xrt.profile import read_profile
from spanloom.formats.xrt.runs import pid_of
from spanloom.formats.xrt.vtf import Series
from spanloom.model.errors import TraceError
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

_ENDING = re.compile(rb"(\nDEPENDENCIES\n\n?|\n\d+,\d+\n\n)\Z")
_CLOCKS = "clocks.json"
_FAULTS = ("cut_off", "skipped_event")


class _RecordedTracks(TrackList):
    def __init__(self, profiling: Profiling) -> None:
        super().__init__()
        self._profiling = profiling

    def id_of(self, process: str, thread: str, kind: str, pid: str = "", tid: str = "") -> int:
        return self._profiling.track(process, thread, kind=kind, pid=pid, tid=tid)


class Intake:
    """`programs` names processes by their ids. `store` is the one that `arrivals` has."""

    def __init__(
        self, profiling: Profiling, arrivals: Arrivals, store: Path, programs: dict[str, str]
    ) -> None:
        self.clocks: dict[str, Clock] = {}  # by pid
        with suppress(FileNotFoundError):  # it is there for a successor
            saved = json.loads((store / _CLOCKS).read_bytes())
            self.clocks = {pid: Clock(**fields) for pid, fields in saved.items()}
        self._profiling, self._arrivals, self._store = profiling, arrivals, store
        self._programs, self._tracks = programs, _RecordedTracks(profiling)
        self._notices = Notices()
        self._waiting: dict[Arrival, int] = {}  # with its size at the last look
        self._firsts: dict[int, list[Arrival]] = {}  # by run: all but later dumps
        self._series: dict[tuple[str, str], Series] = {}

    def take(self, *, is_over: bool = False) -> None:
        """If the program `is_over`, what a file has by now is all that it will have."""
        while self._arrivals.queue:
            self._waiting[arrival := self._arrivals.queue.popleft()] = 0
            if is_first_dump(arrival.path.name):
                self._firsts.setdefault(arrival.run, []).append(arrival)
        traces = [each for each in self._waiting if each.path.name != PROFILE]
        ready = {
            each: pid_of(each.path)
            for each in traces
            if (each.path.stat().st_size if is_over else self._is_whole(each))
        }
        for arrival, pid in ready.items():
            clock = self.clocks[pid] = self.clocks.get(pid) or self._clock_of(arrival.run)
            if is_first_dump(arrival.path.name):
                clock.learn(arrival)
        if any(self.clocks[pid].zero_ns is None for pid in ready.values()):
            self._fix_clocks()
        for arrival, pid in ready.items():
            self._read(arrival, pid)

    def finish(self, directory: Path, *, is_over: bool) -> None:
        """The tiles' ELF files are looked for in `directory`."""
        if not is_over:  # a file counts as whole only at its second look
            self.take()
            time.sleep(0.05)
        self.take(is_over=is_over)
        for series in self._series.values():
            self._send(series.finish())
        for run in sorted({*self._firsts, *(each.run for each in self._waiting)}):
            left = [each for each in self._waiting if each.run == run]
            empty = [each.path for each in left if not each.path.stat().st_size]
            if is_over:
                profile = next((each.path for each in left if each.path not in empty), None)
                found = read_profile(profile)
                reader.note_losses(found, empty, self._notices, is_clean=bool(profile))
            self._read_words(run, directory)
            for arrival in left:
                if not (is_over and arrival.path in empty):
                    self._keep(arrival.path, run)
        self._tell()

    def _is_whole(self, arrival: Arrival) -> bool:
        """XRT flushes line by line in places, so the file must also have stopped growing."""
        size, size_before = arrival.path.stat().st_size, self._waiting[arrival]
        self._waiting[arrival] = size
        if not size or size != size_before:
            return False
        with arrival.path.open("rb") as file:
            return bool(_ENDING.search(os.pread(file.fileno(), 64, max(0, size - 64))))

    def _clock_of(self, run: int) -> Clock:
        seen = self._firsts.get(run) or [each for each in self._waiting if each.run == run]
        traces = [each for each in seen if each.path.name != PROFILE]
        return Clock(run, seen[0].absent_ns, (traces or seen)[0].present_ns)

    def _fix_clocks(self) -> None:
        saved = {
            pid: vars(clock) | {"zero_ns": clock.fixed()} for pid, clock in self.clocks.items()
        }
        (draft := self._store / "draft").write_text(json.dumps(saved))
        draft.rename(self._store / _CLOCKS)

    def _read(self, arrival: Arrival, pid: str) -> None:
        del self._waiting[arrival]
        name, notices, zero_ns = arrival.path.name, self._notices, self.clocks[pid].fixed()
        if (key := (pid, place_of(name)[0])) not in self._series:
            program = self._programs.get(pid, reader.PROGRAM)
            self._series[key] = Series(key[1], self._tracks, notices, program)
        # Moved first, so that a successor reads no part of it again.
        path = arrival.path.rename(self._store / name)
        arrival.path.parent.rmdir()
        faults = [notices.counts[kind] for kind in _FAULTS]
        try:
            alive = self._keep_alive
            self._send(reader.read_dump(self._series[key], path, notices, alive, zero_ns))
        except TraceError as error:
            self._profiling.notice(str(error))
            faults = []
        if faults == [notices.counts[kind] for kind in _FAULTS]:
            path.unlink()
        else:
            self._keep(path, arrival.run)

    def _read_words(self, run: int, directory: Path) -> None:
        files = sorted(self._arrivals.folder_of(run).glob("*"))
        words = [path for path in files if WORDS_NAME.fullmatch(path.name) and path.stat().st_size]
        if not words or (done := self._store / f"words-{run}").exists():
            return
        done.touch()
        from spanloom.formats.aie.reader import read_files

        if not (clock := next((each for each in self.clocks.values() if each.run == run), None)):
            clock = self.clocks[f"run {run}"] = self._clock_of(run)  # no file names its process
        for program in programs_in(directory):  # beside the words, they name the functions
            with suppress(OSError):
                copy = words[0].parent / program.relative_to(directory)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(program, copy)
        zero_ns, metadata = clock.fixed(), dict[str, Any]()
        try:
            batches = read_files(words, self._tracks, self._notices, metadata, host_zero_ns=zero_ns)
            self._send(batches, heeds_pauses=False)  # their times may be only a guess
        except TraceError as error:
            self._profiling.notice(str(error))
        for key, value in metadata.items():
            self._profiling.set_metadata(key, value)

    def _keep(self, path: Path, run: int) -> None:
        (folder := self._arrivals.folder_of(run)).mkdir(exist_ok=True)
        path.rename(folder / path.name)

    def _keep_alive(self, _: int) -> None:
        self._profiling.keep_alive()

    def _send(self, batches: Iterable[Batch], *, heeds_pauses: bool = True) -> None:
        for table, rows in batches:
            self._profiling.keep_alive()
            self._profiling.add_rows(table, rows, heeds_pauses=heeds_pauses)

    def _tell(self) -> None:
        for kind, count in self._notices.counts.items():
            self._profiling.notice(self._notices.detail(kind) or "in its files", count, kind)
