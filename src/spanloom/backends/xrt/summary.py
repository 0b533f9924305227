"""XRT writes its run summary in the working directory, whatever it is told. Keep the user's."""

import os
import shutil
import subprocess
import zlib
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from spanloom.model.errors import TraceError

SUMMARY, SAVED = "xrt.run_summary", "xrt.run_summary.before"
_MOST_FOLDERS = 2000
_RESTORE_LATER = (
    'for pid in $0; do while [ -e "/proc/$pid/exe" ]; do sleep 0.05; done; done; '
    'cp -p -- "$1" "$2" && rm -- "$1"'
)


def at_risk(directory: Path) -> dict[str, Path]:
    """The working directory's summary, then those below it, where a script may go.

    Each is under the name of its copy. XRT overwrites one too soon after starting to wait for that.
    """
    folders = [directory]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            below = (Path(each) for each in entries if _is_plain_folder(each))
            folders += islice(below, _MOST_FOLDERS - len(folders))
    found = filter(os.path.isfile, (folder / SUMMARY for folder in folders[1:]))
    return {
        f"{SAVED}-{zlib.crc32(bytes(path)):08x}": path for path in (directory / SUMMARY, *found)
    }


def _is_plain_folder(entry: os.DirEntry[str]) -> bool:
    is_hidden_or_ours = entry.name.startswith(".") or entry.name.endswith(".loom")
    return entry.is_dir(follow_symlinks=False) and not is_hidden_or_ours


def save(summary: Path, saved: Path) -> None:
    """If it is that of a recording that has not ended, the user's own is in that trace."""
    if summary.is_file():
        for folder in folders_listed(summary):
            with suppress(OSError):
                shutil.copy2(folder / saved.name, saved)
                return
        shutil.copy2(summary, saved)


def put_back(summary: Path, saved: Path, *, listed: Path, is_used: bool) -> None:
    """`listed` is where `saved`'s folder was while XRT ran. Another run's summary is left alone."""
    output = saved.parent
    if not summary.is_file():
        return
    if not (saved.exists() and summary.read_bytes() == saved.read_bytes()):
        if (folders := folders_listed(summary)) and listed not in folders:
            return
        if saved.exists():
            shutil.copyfile(summary, output / SUMMARY)
            shutil.copyfile(saved, summary)
            with suppress(PermissionError):  # it is another user's
                shutil.copystat(saved, summary)
        elif is_used:
            shutil.move(summary, output / SUMMARY)
    saved.unlink(missing_ok=True)


def put_back_after(pids: Iterable[int], summary: Path, saved: Path) -> None:
    if saved.exists():
        listing = " ".join(map(str, pids))
        words = ["/bin/sh", "-c", _RESTORE_LATER, listing, str(saved), str(summary)]
        quiet = subprocess.DEVNULL
        subprocess.Popen(words, stdout=quiet, stderr=quiet, start_new_session=True)


def folders_listed(summary: Path) -> set[Path]:
    from spanloom.formats.xrt.runs import read_summary

    with suppress(TraceError):
        names = (name for name, _ in read_summary(summary)[1])
        return {Path(os.path.normpath(summary.parent / name)).parent for name in names}
    return set()
