"""Which processes have XRT's files open."""

import glob
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from spanloom.formats.xrt.detect import PROFILE


def _holders(folder: Path) -> dict[str, set[int]]:
    """By file, at any depth."""
    found = defaultdict(set)
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if (path := os.readlink(link)).startswith(f"{folder}/"):
                found[path].add(int(link.split("/")[2]))
    return found


def still_running(folder: Path) -> set[int]:
    """Those that have yet to write their profile. A child may outlive one that has."""
    return {
        pid
        for path, pids in _holders(folder).items()
        if path.endswith(PROFILE) and not os.path.getsize(path)
        for pid in pids
    }


def is_any_shared(folder: Path) -> bool:
    """A forked child has only its parent's descriptor, so it does not count."""
    for pids in _holders(folder).values():
        with suppress(psutil.Error):
            if sum(psutil.Process(pid).ppid() not in pids for pid in pids) > 1:
                return True
    return False
