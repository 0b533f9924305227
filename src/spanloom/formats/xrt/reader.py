"""One XRT trace file, or all the files of a run, as one source on XRT's own clock."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from spanloom.formats.stream import Stream, open_unpacked
from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt.detect import HOST_FILES, PROFILE, place_of
from spanloom.formats.xrt.profile import Profile, read_profile
from spanloom.formats.xrt.runs import Run
from spanloom.formats.xrt.vtf import Series
from spanloom.model import progress
from spanloom.model.errors import naming
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

PROGRAM = "XRT"  # where the program's name is not known
_CONTENTS = HOST_FILES | {PROFILE: "XRT's summary"}


def read_file(
    stream: Stream, name: str, notices: Notices, metadata: dict[str, Any]
) -> Iterator[Batch]:
    series = Series(Path(name).name, tracks := TrackList(), notices, PROGRAM)
    yield from series.read(stream, Path(name).name)
    yield from series.finish()
    yield tracks.batch()
    metadata["xrt"] = {"headers": {Path(name).name: series.header}}


def read_run(run: Run, notices: Notices, metadata: dict[str, Any]) -> Iterator[Batch]:
    tracks, profile, headers = TrackList(), read_profile(run.profile), {}
    in_order = sorted(run.traces, key=lambda path: place_of(path.name))
    for name, group in itertools.groupby(in_order, lambda path: place_of(path.name)[0]):
        series, dumps = Series(name, tracks, notices, profile.program or PROGRAM), list(group)
        with progress.task(f"Reading {name}", sum(map(os.path.getsize, dumps))) as advance:
            for path in dumps:
                yield from read_dump(series, path, notices, advance)
        yield from series.finish()
        headers[name] = series.header
    if run.words:
        from spanloom.formats.aie.reader import read_files

        zero_ns = 0 if run.traces else None
        yield from read_files(run.words, tracks, notices, metadata, host_zero_ns=zero_ns)
    yield tracks.batch()
    note_losses(profile, run.empty, notices, is_clean=run.profile is not None)
    causes = [f"{path.name} {cause}" for path, cause in sorted(run.skipped.items())]
    notices.add("skipped_file", len(causes), _some_of(causes))
    metadata["xrt"] = {"headers": headers}
    if profile.zero_ns is not None:
        metadata["baseTimeNanoseconds"] = profile.zero_ns


def read_dump(
    series: Series, path: Path, notices: Notices, advance: Callable[[int], None], shift_ns: int = 0
) -> Iterator[Batch]:
    with naming(path):
        file = io.FileIO(path)
    with file:
        yield from series.read(
            open_unpacked(file, str(path), notices, advance), path.name, shift_ns
        )


def note_losses(
    profile: Profile, empty: Iterable[Path], notices: Notices, *, is_clean: bool
) -> None:
    """After a clean exit, an empty dump or AI Engine stream only had nothing to hold."""
    lost = [path for path in sorted(empty) if path.name in _CONTENTS or not is_clean]
    named = [
        f"{path.name}, with {_CONTENTS.get(path.name, 'the events since the last dump')}"
        for path in lost
    ]
    notices.add("not_written", len(lost), _some_of(named))
    remedy = "raise trace_buffer_size, or set continuous_trace"
    full = profile.full_devices
    notices.add("device_buffer_full", len(full), f"{', '.join(full)}: {remedy}")


def _some_of(texts: list[str]) -> str:
    return "; ".join(texts[:5] + ["and more"] * (len(texts) > 5))
