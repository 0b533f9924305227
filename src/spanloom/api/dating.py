"""Put the traces of a folder that have no time of day beside those that do."""

from collections import defaultdict
from pathlib import Path

from spanloom.model.schema import EVENT_TABLES
from spanloom.store import manifest
from spanloom.store.parts import latest_ns, reading
from spanloom.store.stored import StoredTrace

_EARLIEST_DATE_NS = 20 * 365 * 86_400 * 10**9  # no machine has been up for so long
# How widely a clock is shared. Any other counts from a machine's start, for all that we know.
_DATED, _UPTIME = 3, 2
_OWN_CLOCKS = {"xrt": 1, "aie": 0}


def bring_together(folder: Path, name: str, sources: list[manifest.Source]) -> list[str]:
    """Moves those on a narrower clock to start with the rest, and gives their names.

    Those of one format move together, since they may share their clock.
    """
    groups: dict[tuple[int, str], list[manifest.Source]] = defaultdict(list)
    for source in sources:
        if (width := _width(folder, source)) is not None:
            groups[width, source["format"]].append(source)
    widest = max((width for width, _ in groups), default=0)
    loose = [group for (width, _), group in groups.items() if width < widest]
    if not loose:
        return []
    fixed = [source for (width, _), group in groups.items() if width == widest for source in group]
    start_ns = _start_ns(folder, name, fixed)
    for group in loose:
        shift_ns = start_ns - _start_ns(folder, name, group)
        for source in group:
            source["placement"]["time_ns"] += shift_ns
    return list(dict.fromkeys(source["name"] for group in loose for source in group))


def _width(folder: Path, source: manifest.Source) -> int | None:
    """None if it has no events."""
    times = []
    for table in EVENT_TABLES:
        for part in [part for part in source["parts"][table] if part["rows"]][-1:]:
            with reading(path := folder / part["file"]):
                times.append(latest_ns(path))
    if not times:
        return None
    is_dated = max(times) + source["placement"]["time_ns"] >= _EARLIEST_DATE_NS
    return _DATED if is_dated else _OWN_CLOCKS.get(source["format"], _UPTIME)


def _start_ns(folder: Path, name: str, sources: list[manifest.Source]) -> int:
    from spanloom.analysis.summary import overview_of

    held = manifest.Manifest(
        format=manifest.FORMAT, format_version=manifest.FORMAT_VERSION, id="", sources=sources
    )
    return overview_of(StoredTrace(folder, name, held=held))["start_ns"]
