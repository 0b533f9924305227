"""XRT writes its run summary in the working directory, whatever it is told. Keep the user's."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from spanloom.model.errors import TraceError

SUMMARY, SAVED = "xrt.run_summary", "xrt.run_summary.before"
_RESTORE_LATER = (
    'for pid in $0; do while [ -e "/proc/$pid/exe" ]; do sleep 0.05; done; done; '
    'cp -p -- "$1" "$2" && rm -- "$1"'
)


def save(summary: Path, output: Path) -> None:
    """If it is that of a recording that has not ended, the user's own is in that trace."""
    if summary.is_file():
        for folder in _folders_listed(summary):
            with suppress(OSError):
                shutil.copy2(folder / SAVED, output / SAVED)
                return
        shutil.copy2(summary, output / SAVED)


def put_back(summary: Path, output: Path, *, listed: Path, is_used: bool) -> None:
    """`listed` is where `output` was while XRT ran. Another run's summary is left alone."""
    saved = output / SAVED
    if not summary.is_file():
        return
    if not (saved.exists() and summary.read_bytes() == saved.read_bytes()):
        if (folders := _folders_listed(summary)) and listed not in folders:
            return
        if saved.exists():
            shutil.copyfile(summary, output / SUMMARY)
            shutil.copyfile(saved, summary)
            with suppress(PermissionError):  # it is another user's
                shutil.copystat(saved, summary)
        elif is_used:
            shutil.move(summary, output / SUMMARY)
    saved.unlink(missing_ok=True)


def put_back_after(pids: Iterable[int], summary: Path, output: Path) -> None:
    if (saved := output / SAVED).exists():
        listing = " ".join(map(str, pids))
        words = ["/bin/sh", "-c", _RESTORE_LATER, listing, str(saved), str(summary)]
        quiet = subprocess.DEVNULL
        subprocess.Popen(words, stdout=quiet, stderr=quiet, start_new_session=True)


def _folders_listed(summary: Path) -> set[Path]:
    from spanloom.formats.xrt.runs import read_summary

    with suppress(TraceError):
        names = (name for name, _ in read_summary(summary)[1])
        return {Path(os.path.normpath(summary.parent / name)).parent for name in names}
    return set()
