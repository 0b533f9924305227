"""Which files make up one run of an XRT program.

XRT writes each run over the one before, so a folder can also hold files left from earlier ones.
"""

import io
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from spanloom.formats.aie.detect import companions
from spanloom.formats.detection import Kind, head_of, kind_of
from spanloom.formats.stream import open_quietly
from spanloom.formats.xrt import detect
from spanloom.formats.xrt.detect import PROFILE, TRACE_NAME, WORDS_NAME
from spanloom.model import limits
from spanloom.model.errors import NotATraceError, TraceError, naming

_PACKINGS = ("", ".gz", ".zst")
_READ_ELSEWHERE = ("AIE_EVENT_RUNTIME_CONFIG", "AIE_EVENT_TRACE_TIMESTAMPS")


@dataclass
class Run:
    traces: list[Path] = field(default_factory=list)
    words: list[Path] = field(default_factory=list)  # raw AI Engine trace
    profile: Path | None = None
    empty: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # with the cause

    def paths(self) -> list[Path]:
        """All that its rows and notices depend on. Some may not exist."""
        sidecars = [each for path in self.words for each in companions(path)]
        own = [*self.traces, *self.words, *self.empty, *self.skipped, self.profile]
        return sorted({*filter(None, own), *sidecars})

    def add(self, path: Path) -> None:
        if (head := head_of(path)) is None:
            self.skipped[path] = "cannot be read" if os.path.lexists(path) else "is missing"
        elif not head:
            self.empty.append(path)
        elif (kind := kind_of(head)) == Kind.XRT_TRACE:
            self.traces.append(path)
        elif kind == Kind.XRT_PROFILE:
            self.profile = path
        elif kind == Kind.AIE_WORDS or WORDS_NAME.fullmatch(_plain_name(path)):
            self.words.append(path)
        else:
            self.skipped[path] = "holds no trace events"


def runs_among(files: Iterable[Path]) -> dict[Path, Run]:
    """Those of a folder, each under its run summary, or else under one of its own files."""
    listed, runs, taken = _each_once(files), {}, set[Path]()
    for summary in sorted(filter(is_named_summary, listed), key=_age, reverse=True):
        with suppress(TraceError):
            run = summarised_by(summary)
            if (own := {*run.traces, *run.words, *run.empty}) - taken:
                runs[summary] = run
                taken |= own
    return runs or _loose_runs(listed)


def is_named_summary(path: Path) -> bool:
    return _plain_name(path).endswith(".run_summary")


def headed_by(path: Path) -> Run | None:
    """The run of a folder without a run summary, if `runs_among` puts it under `path`."""
    if not _may_be_loose(path):
        return None
    return _loose_runs(_files_of(path.parent)).get(path)


def summarised_by(summary: Path) -> Run:
    """It lists some files only at a clean exit, so those beside it are looked at too."""
    pid, entries = read_summary(summary)
    home = (summary.resolve() if summary.is_symlink() else summary).parent
    run, found = Run(), set[Path]()
    for name, kind in entries:
        path = _listed_file(home, name, pid)
        if kind not in _READ_ELSEWHERE and path not in found:
            found.add(path)
            run.add(path)
    names = set(map(_plain_name, found))
    # In a container, every run may have the same process id. But all of a file's dumps are listed.
    series = {detect.place_of(name)[0] for name in names}
    # A summary that lists no trace is not XRT's own, but may be xsdb's.
    takes_words = not (run.traces or run.words or run.empty)
    for folder in {path.parent for path in (*run.traces, *run.empty)} or {home}:
        for path in _files_of(folder):
            if (name := _plain_name(path)) in names:
                continue
            if (dump := TRACE_NAME.fullmatch(name)) and (
                dump[2] in series or pid_of(path) not in ("", pid)
            ):
                run.skipped[path] = "is left from another run"
            elif (
                dump
                or (name == PROFILE and head_of(path, 1) == b"")
                or (WORDS_NAME.fullmatch(name) and takes_words)
            ):
                run.add(path)
    if not (run.traces or run.words or run.empty):
        causes = (f"{path.name} {cause}" for path, cause in run.skipped.items())
        raise NotATraceError(f"{summary}: has no trace: {next(causes, 'it lists no file')}")
    return run


def read_summary(summary: Path) -> tuple[str, list[tuple[str, str]]]:
    """The process's id, and each file's name and type."""
    with naming(summary), io.FileIO(summary) as file:
        stream = open_quietly(file, str(summary))
        pieces = iter(lambda: stream.read(1 << 20), b"")
        data = b"".join(next(pieces, b"") for _ in range(limits.METADATA_BYTES >> 20))
    try:
        said = json.loads(data)
        entries = [(each["name"] + "", str(each.get("type"))) for each in said["files"]]
        return str(said.get("generation", {}).get("PID", "")), entries
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotATraceError(
            f"{summary}: the run summary is damaged; open its folder, or a file in it"
        ) from error


def _listed_file(folder: Path, name: str, pid: str) -> Path:
    """The folder may have been copied from elsewhere, and the name may be a path there."""
    base = re.split(r"[/\\]", name)[-1]
    ways = (base, name) if name.startswith(("/", "../")) else (name, base)
    places = [folder / f"{way}{packing}" for way in ways for packing in _PACKINGS]
    existing = list(filter(os.path.isfile, places))
    return next((each for each in existing if pid_of(each) == pid), (existing or places)[0])


def _loose_runs(files: list[Path]) -> dict[Path, Run]:
    """One for each process. The newest has the files that name none."""
    by_pid: dict[str, Run] = {}
    for path in sorted(files, key=_age):
        if _plain_name(path).endswith(".csv") and detect.is_vtf(head := head_of(path, 1024) or b""):
            by_pid[pid] = run = by_pid.pop(pid := detect.pid_in(head), Run())
            run.traces.append(path)
    *earlier, newest = [*by_pid.values()] or [Run()]
    for path in files:
        is_trace = TRACE_NAME.fullmatch(name := _plain_name(path))
        if name == PROFILE or WORDS_NAME.fullmatch(name) or (is_trace and head_of(path, 1) == b""):
            newest.add(path)
    # An empty file alone may be any tool's.
    signs = [each for each in newest.empty if each.name in detect.HOST_FILES]
    runs = {min(run.traces): run for run in earlier}
    if own := newest.traces or newest.words or signs:
        runs[min(own)] = newest
    return runs


def _may_be_loose(path: Path) -> bool:
    return (name := _plain_name(path)).endswith(".csv") or bool(WORDS_NAME.fullmatch(name))


def _files_of(folder: Path) -> list[Path]:
    with suppress(OSError):
        return _each_once(folder.iterdir())
    return []


def _each_once(files: Iterable[Path]) -> list[Path]:
    """Less the packed copies of others."""
    return sorted({_plain_name(each): each for each in sorted(files, reverse=True)}.values())


def _plain_name(path: Path) -> str:
    return path.stem if path.suffix in _PACKINGS else path.name


def pid_of(path: Path) -> str:
    return detect.pid_in(head_of(path, 1024) or b"")


def _age(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0
