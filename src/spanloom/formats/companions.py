"""The other files that are read along with one, and so belong in its conversion's key."""

from pathlib import Path

from spanloom.formats.aie import detect as aie
from spanloom.formats.xrt import detect, runs


def companions_of(path: Path) -> list[Path]:
    """Some may be missing."""
    head = runs.head_of(path) or b""
    if detect.is_run_summary(head):
        return runs.summarised_by(path).paths()
    return aie.companions(path) if aie.is_words(head) else []
