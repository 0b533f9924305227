"""The sizes past which input is skipped or refused. docs/limits.md explains each."""

import os

from spanloom.model.errors import LimitError

EVENT_BYTES = 64 << 20
METADATA_BYTES = 64 << 20
FOLDER_ENTRIES = 100_000
SOURCES = 4096
SIBLINGS = 1024
TRACE_UNITS = 4096  # of AI Engine tiles; the largest array has about 850
TRACKS = 1_000_000
EXPANSION, FREELY_EXPANDED_BYTES = 10_000, 1 << 30
MAX_THREADS = 8  # each thread holds buffers, so this also bounds memory


def check_tracks(count: int) -> None:
    if count > TRACKS:
        raise LimitError(f"has over {TRACKS:,} tracks")


def check_expansion(packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(FREELY_EXPANDED_BYTES, EXPANSION * packed_bytes):
        raise LimitError(f"unpacks to over {EXPANSION:,} times its size; unpack it first")


def core_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed or 1


def thread_count() -> int:
    """How many threads one piece of work keeps busy."""
    return min(core_count(), MAX_THREADS)
