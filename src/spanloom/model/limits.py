"""The sizes past which input is skipped or refused. docs/limits.md explains each."""

import os

EVENT_BYTES = 64 << 20
METADATA_BYTES = 64 << 20
MAX_THREADS = 8  # each thread holds buffers, so this also bounds memory


def thread_count() -> int:
    """How many threads to keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, MAX_THREADS)
