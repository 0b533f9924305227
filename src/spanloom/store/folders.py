"""Folders that appear whole or not at all, and locks that die with their process."""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from spanloom.model.errors import TraceError, naming

LOCK = "lock"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, content: bytes) -> None:
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def lock(folder: Path, *, shared: bool) -> BinaryIO | None:
    """The folder's lock, held until closed. None if it is taken, or the folder is gone."""
    try:
        file = (folder / LOCK).open("a+b")
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        if _holds(folder, file):
            return file
    except BlockingIOError:
        pass
    file.close()
    return None


def build(target: Path, fill: Callable[[Path], None]) -> bool:
    """Make `target` by filling a draft beside it. False if it exists, or came to meanwhile.

    One process fills the draft while the others wait. If it is killed, the next starts over.
    """
    draft = _draft_of(target)
    while not os.path.lexists(target):
        draft.mkdir(exist_ok=True)
        if not (held := lock(draft, shared=False)):
            time.sleep(0.01)
            continue
        with held:
            try:
                if os.path.lexists(target):
                    return False
                empty(draft)
                fill(draft)
                return _publish(draft, target)
            finally:
                if _holds(draft, held):
                    shutil.rmtree(draft, ignore_errors=True)
    return False


def create(target: Path, fill: Callable[[Path], None]) -> None:
    """As `build`, for a folder that must be new."""
    with naming(target):
        check_unused(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not build(target, fill):
            raise _already_exists(target)
        (target / LOCK).unlink()


def reserve(target: Path) -> bool:
    """Whether the name was free. If so, no other process gets it before it is built."""
    try:
        _draft_of(target).mkdir()
    except FileExistsError:
        return False
    if is_taken := os.path.lexists(target):
        shutil.rmtree(_draft_of(target), ignore_errors=True)
    return not is_taken


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


def check_unused(path: Path) -> None:
    if os.path.lexists(path):
        raise _already_exists(path)


def _already_exists(path: Path) -> TraceError:
    return TraceError(f"{path}: already exists; choose another name, or remove it first")


def _holds(folder: Path, held: BinaryIO) -> bool:
    """Whether `held` is still the lock of `folder`, which may have been renamed or removed."""
    try:
        return os.path.samestat(os.fstat(held.fileno()), (folder / LOCK).stat())
    except FileNotFoundError:
        return False


def empty(draft: Path) -> None:
    """Remove all but the lock."""
    for leftover in draft.iterdir():
        if leftover.is_dir() and not leftover.is_symlink():
            shutil.rmtree(leftover)
        elif leftover.name != LOCK:
            leftover.unlink()


def _publish(draft: Path, target: Path) -> bool:
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            return False
        raise
    sync(target.parent)
    return True
