"""The sizes past which input is skipped or refused. docs/limits.md explains each."""

import os

EVENT_BYTES = 64 << 20
METADATA_BYTES = 64 << 20
FOLDER_ENTRIES = 100_000
SOURCES = 4096
SIBLINGS = 1024
TRACE_UNITS = 4096  # of AI Engine tiles; the largest array has about 850
MAX_THREADS = 8  # each thread holds buffers, so this also bounds memory


def core_count() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed or 1


def thread_count() -> int:
    """How many threads one piece of work keeps busy."""
    return min(core_count(), MAX_THREADS)
