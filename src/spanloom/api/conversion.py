"""Turn a foreign file into a `.loom`, and never serve a stale one from the cache."""

import hashlib
import io
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from spanloom.api import discovery
from spanloom.export import origins
from spanloom.formats import READERS_VERSION, detection
from spanloom.model import engine, progress
from spanloom.model.errors import LimitError, TraceError, naming
from spanloom.store import cache, folders, manifest

Fill = Callable[[Path], None]

_ATTEMPTS = 2


class _ChangedError(Exception):
    """The file changed while it was read, so the rows may mix two versions of it."""


def cached(name: str) -> tuple[cache.Entry, bool]:
    """The conversion of `name`, and whether it is good for this one use only."""
    for _ in range(_ATTEMPTS):
        with _open(name) as file, suppress(_ChangedError):
            if (version := _settled_version(file)) is None:
                return _temporary(file, name), True
            return _entry(file, name, version), False
    with _open(name) as file:
        return _temporary(file, name), True


def convert(name: str, folder: Path) -> None:
    for attempt in range(_ATTEMPTS + 1):
        with _open(name) as file, suppress(_ChangedError):
            folders.empty(folder)
            _settled_version(file)
            _convert(file, name, folder, must_hold_still=attempt < _ATTEMPTS and name != "-")
            return


def _entry(file: io.FileIO, name: str, version: tuple[int, ...]) -> cache.Entry:
    def fill(folder: Path) -> None:
        if _version(file) != version[:4]:  # while we waited for another process
            raise _ChangedError
        file.seek(0)
        with engine.loading():
            _convert(file, name, folder, must_hold_still=True)

    return cache.Entry(key_of(name, version), fill)


def key_of(name: str, version: object) -> object:
    return os.path.realpath(name), version, READERS_VERSION, manifest.FORMAT_VERSION


def version_of(name: str) -> tuple[int, ...] | None:
    with _open(name) as file:
        return _settled_version(file)


def survey(path: Path, members: Sequence[Path]) -> tuple[object, list[str], bool]:
    """For a file and those that it stands for: a version, the origins, and whether we wrote it."""
    with _open(str(path)) as file:
        own = _settled(_version(file))
        kind, header = detection.look_at(file, str(path))
    others = discovery.companions_of(path, kind)
    version = _joint(own, others), [(each.name, _version_at(each)) for each in members]
    files = [path, *others] if kind == detection.Kind.XRT_RUN_SUMMARY else members or [path]
    return version, _origins_of(files, header, is_set=bool(members)), bool(header)


def _origins_of(
    files: Sequence[Path], header: detection.Header | None, *, is_set: bool
) -> list[str]:
    numbers = discovery.slice_numbers(files) if is_set else []
    return origins.of_export(header, numbers) or origins.of_files(files)


def _temporary(file: io.FileIO, name: str) -> cache.Entry:
    return cache.Entry(os.urandom(16), lambda to: _convert(file, name, to, must_hold_still=False))


def _open(name: str) -> io.FileIO:
    with naming(name):
        return io.FileIO(0, closefd=False) if name == "-" else io.FileIO(name)


def _version(file: io.FileIO) -> tuple[int, ...] | None:
    return _version_from(os.fstat(file.fileno()))


def _version_from(status: os.stat_result) -> tuple[int, ...] | None:
    """What changes whenever a file does: `ctime` cannot be set back. None for a pipe."""
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _settled_version(file: io.FileIO) -> tuple[int, ...] | None:
    if isinstance(file.name, int) or (version := _settled(_version(file))) is None:
        return None
    path = Path(os.fsdecode(file.name))
    return _joint(version, discovery.companions_of(path, detection.kind_at(path)))


def _joint(version: tuple[int, ...] | None, others: Sequence[Path]) -> tuple[int, ...] | None:
    """A file that is read along with others has a digest of their versions after its own."""
    if not version or not others:
        return version
    versions = [(os.path.realpath(path), _version_at(path)) for path in others]
    return *version, int.from_bytes(hashlib.blake2b(ascii(versions).encode()).digest()[:16])


def _version_at(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        return _settled(_version_from(path.stat()))
    return None


def _settled(version: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """The version, once its clock tick is over, so that any later write makes another."""
    if version:
        tick_ns = 20_000_000 if version[0] % 10**9 else 2 * 10**9
        if abs(age_ns := time.time_ns() - version[0]) < tick_ns:
            time.sleep((tick_ns - age_ns) / 1e9)
    return version


def cached_set(paths: Sequence[Path], name: str) -> cache.Entry:
    """The conversion of several files as one trace."""

    def fill(folder: Path) -> None:
        with _open(str(paths[0])) as first, engine.loading():
            _convert(first, name, folder, must_hold_still=False, more=paths[1:])

    return cache.Entry([key_of(str(path), version_of(str(path))) for path in paths], fill)


def _convert(
    file: io.FileIO,
    name: str,
    folder: Path,
    *,
    must_hold_still: bool,
    more: Sequence[Path] | None = None,
) -> None:
    from spanloom.formats.reading import Reading
    from spanloom.formats.stream import Stream, open_unpacked
    from spanloom.model.notices import Notices
    from spanloom.store.writer import TraceWriter

    version, notices = _version(file), Notices()
    size = version[2] + sum(path.stat().st_size for path in more or ()) if version else None
    (scratch := folder / "scratch").mkdir()
    with (
        progress.task(f"Reading {os.path.basename(name)}", size) as advance,
        TraceWriter(folder) as writer,
        engine.naming_errors(name, TraceError),
    ):

        def streams() -> Iterator[Stream]:
            yield open_unpacked(file, name, notices, advance)
            for path in more or ():
                with _open(str(path)) as later:
                    yield open_unpacked(later, str(path), notices, advance)

        reading = Reading(streams(), name, notices, scratch)
        try:
            for batch in reading.batches(None if more is None else 1 + len(more)):
                writer.add(batch)
        except LimitError as error:
            raise TraceError(f"{name}: {error}") from error
        if _version(file) != version:
            if must_hold_still:
                raise _ChangedError
            notices.add("changed_while_read")
        shutil.rmtree(scratch)
        writer.add(notices.batch())
        stamp = manifest.stamp_of(file.fileno()) if version else None
        writer.finish(os.path.basename(name), reading.format, reading.metadata, stamp, reading.job)
    if reading.header or reading.run or more is not None:
        own = [] if isinstance(file.name, int) else [Path(os.fsdecode(file.name))]
        files = [*own, *(reading.run.paths() if reading.run else more or ())]
        origins.note(folder, _origins_of(files, reading.header, is_set=more is not None))
