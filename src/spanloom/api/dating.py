"""Put the traces of a folder that have no time of day beside those that do."""

from collections import defaultdict
from pathlib import Path

from spanloom.model.schema import EVENT_TABLES
from spanloom.store import manifest
from spanloom.store.parts import latest_ns, reading
from spanloom.store.stored import StoredTrace

_EARLIEST_DATE_NS = 20 * 365 * 86_400 * 10**9  # no machine has been up for so long
# How widely a clock is shared. Any other counts from a machine's start, for all that we know.
_DATED, _UPTIME, _EMPTY = 3, 2, -1
_OWN_CLOCKS = {"xrt": 1, "aie": 0}


def bring_together(folder: Path, name: str, members: list[list[manifest.Source]]) -> list[str]:
    """Moves those on a narrower clock to start with the rest, and gives their names.

    Each member's sources are on one clock. Members of one format move together, as they may be.
    """
    groups: dict[tuple[int, str], list[manifest.Source]] = defaultdict(list)
    for sources in members:
        if widths := {_width(folder, source) for source in sources} - {_EMPTY}:
            groups[max(widths), sources[0]["format"]] += sources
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


def _width(folder: Path, source: manifest.Source) -> int:
    times = []
    for table in EVENT_TABLES:
        for part in [part for part in source["parts"][table] if part["rows"]][-1:]:
            with reading(path := folder / part["file"]):
                times.append(latest_ns(path))
    if not times:
        return _EMPTY
    is_dated = max(times) + source["placement"]["time_ns"] >= _EARLIEST_DATE_NS
    return _DATED if is_dated else _OWN_CLOCKS.get(source["format"], _UPTIME)


def _start_ns(folder: Path, name: str, sources: list[manifest.Source]) -> int:
    from spanloom.analysis.summary import overview_of

    held = manifest.Manifest(
        format=manifest.FORMAT, format_version=manifest.FORMAT_VERSION, id="", sources=sources
    )
    return overview_of(StoredTrace(folder, name, held=held))["start_ns"]
