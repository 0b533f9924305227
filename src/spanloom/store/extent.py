"""When a trace begins and ends."""

from spanloom.store.manifest import Job

# Producers write 0 for a time that they lost. Among clock times it is far from the rest.
LOST_TIME_NS = 86_400 * 10**9


def extent_of(
    start_ns: int | None, end_ns: int | None, zero_end_ns: int | None, job: Job | None
) -> tuple[int, int] | None:
    """From the bounds of the events that do not start at 0, and the last end of those that do."""
    if job:
        return int(job["start_ns"]), int(job["end_ns"])
    if start_ns is None or end_ns is None:
        return None if zero_end_ns is None else (0, zero_end_ns)
    if zero_end_ns is None or start_ns > max(LOST_TIME_NS, end_ns - start_ns):
        return start_ns, end_ns
    return min(start_ns, 0), max(end_ns, zero_end_ns)


def widest(
    bounds: list[tuple[int | None, int | None, int | None]],
) -> tuple[int | None, int | None, int | None]:
    """The first three arguments of `extent_of`, from those of several runs."""
    starts, ends, zero_ends = (
        [time for each in bounds if (time := each[field]) is not None] for field in range(3)
    )
    return min(starts, default=None), max(ends, default=None), max(zero_ends, default=None)
