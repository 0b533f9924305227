"""The files under a folder, and writing them elsewhere. Both ends of a transfer use it."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from spanloom.model import limits
from spanloom.model.errors import RemoteError
from spanloom.remote.protocol import Entry


def entry_of(path: Path, name: str) -> Entry:
    status = path.lstat()
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    mode = stat.S_IFMT(status.st_mode) | status.st_mode & 0o777
    return Entry(name=name, mode=mode, size=size, mtime_ns=status.st_mtime_ns, target=target)


def entries_of(root: Path, is_wanted: Callable[[Path], bool] = bool) -> list[Entry]:
    """Each folder before what it holds. Links are not followed."""
    found, waiting = list[Entry](), [root]
    while waiting:
        for path in filter(is_wanted, sorted(waiting.pop().iterdir())):
            found.append(entry := entry_of(path, str(path.relative_to(root))))
            waiting += [path] * stat.S_ISDIR(entry["mode"])
        if len(found) > limits.FOLDER_ENTRIES:
            raise RemoteError(f"{root}: holds over {limits.FOLDER_ENTRIES:,} files")
    return found


def within(root: Path, name: str | Path) -> Path:
    """The real path of `name`, which must not lead out of `root`, itself a real path."""
    real = Path(os.path.realpath(root / name))
    is_resolved = os.path.realpath(real) == str(real)  # a loop of links stops the first pass
    if ".." in Path(name).parts or not (is_resolved and real.is_relative_to(root)):
        raise PermissionError(f"{name}: leads out of {root}")
    return real


@contextmanager
def replacing(path: Path, entry: Entry) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, and a program that runs from it is not disturbed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".spanloom-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield cast(BinaryIO, file)
        os.chmod(draft, entry["mode"] & 0o777)
        os.utime(draft, ns=(entry["mtime_ns"], entry["mtime_ns"]))
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
