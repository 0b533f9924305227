"""Converted and derived data, bounded in size. Any entry can be rebuilt from its source."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spanloom.model.errors import SpanloomError, TraceError
from spanloom.store import folders

_DEFAULT_MB = 10_240
_CONTENTS = "contents"
_OURS = re.compile(r"[0-9a-f]{32}\.entry|(?P<draft>\.[0-9a-f]{32}\.entry\.partial)")


def root() -> Path:
    if chosen := os.environ.get("SPANLOOM_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("spanloom")


def path_of(key: object) -> Path:
    return root() / f"{hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()}.entry"


def discard(key: object) -> None:
    _remove(path_of(key))


class Entry:
    """The folder for `key`, made by `fill` if it is missing. It is not evicted until closed."""

    def __init__(self, key: object, fill: Callable[[Path], None]) -> None:
        self.path = path_of(key)
        limit, is_new = _limit(), False

        def fill_and_list(folder: Path) -> None:
            fill(folder)
            (folder / _CONTENTS).write_text(_listing(folder))

        try:
            # A cleaner of old files may have taken part of it.
            if self.path.exists() and not _is_whole(self.path):
                _remove(self.path)
            while not (held := folders.lock(self.path, shared=True)):
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                is_new |= folders.build(self.path, fill_and_list)
            os.utime(self.path)
        except OSError as error:
            raise TraceError(
                f"{self.path.parent}: {os.strerror(error.errno) if error.errno else error}; "
                "SPANLOOM_CACHE_DIR can move the cache"
            ) from error
        self._held = held
        if is_new:
            _evict(self.path.parent, limit)

    def close(self) -> None:
        self._held.close()

    def discard(self) -> None:
        self.close()
        _remove(self.path)


def _listing(folder: Path) -> str:
    files = (file for file in folder.iterdir() if file.name not in (folders.LOCK, _CONTENTS))
    return "\n".join(sorted(f"{file.name} {file.stat().st_size}" for file in files))


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / _CONTENTS).read_text() == _listing(folder)
    except FileNotFoundError:
        return False


def _limit() -> float:
    written = os.environ.get("SPANLOOM_CACHE_MAX_MB") or str(_DEFAULT_MB)
    if not re.fullmatch(r"\d+(\.\d+)?", written.strip()):
        raise SpanloomError(f"SPANLOOM_CACHE_MAX_MB: expected a number, not {written!r}")
    return float(written) * (1 << 20)


def _evict(cache: Path, limit: float) -> None:
    """Remove what killed processes left, then the longest unused, until within the limit."""
    entries = []
    for path in cache.iterdir():
        if found := _OURS.fullmatch(path.name):
            with suppress(OSError):  # another process got there first
                if found["draft"]:
                    _remove(path)
                else:
                    size = sum(file.lstat().st_size for file in path.iterdir())
                    entries.append((path.stat().st_mtime_ns, size, path))
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total > limit and _remove(path):
            total -= size


def _remove(path: Path) -> bool:
    if not (held := folders.lock(path, shared=False)):
        return False
    with held:
        # Renamed first, so that being killed cannot leave half an entry under its name.
        doomed = path.with_name(f".{os.urandom(16).hex()}.entry.partial")
        path.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
    return True
