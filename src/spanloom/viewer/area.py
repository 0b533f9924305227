"""Totals by name and a flame graph, for some tracks over a stretch of time."""

from contextvars import copy_context
from functools import cache, partial
from itertools import accumulate, groupby
from typing import Any

from spanloom.model import limits
from spanloom.model.labels import shortened
from spanloom.model.parallel import ahead
from spanloom.viewer import jobs
from spanloom.viewer._totals import Area
from spanloom.viewer.asked import Asked
from spanloom.viewer.index import Index
from spanloom.viewer.scene import Scene

_MOST_PATHS = 1 << 18
_SHOWN_NAMES, _SHOWN_PATHS, _SHOWN_LEVELS = 500, 10_000, 400
_STEP_ROWS, _THREAD_ROWS = 1 << 19, 1 << 20


def totals(scene: Scene, asked: Asked) -> dict[str, Any]:
    index, start_ns = scene.index, asked.number("start")
    area = _swept(
        index, list(dict.fromkeys(asked.tracks())), start_ns, asked.number("end", start_ns)
    )

    @cache
    def named(name: int) -> dict[str, Any]:
        text = index.names[name].as_py()
        colour = index.colours[name].as_py()
        return {"name": shortened(text), "whole_name": text[:2000], "colour": colour}

    def described(total_ns: int, self_ns: int, count: int, name: int) -> dict[str, Any]:
        return named(name) | {"count": count, "total": str(total_ns), "self": str(self_ns)}

    shown, name_count, span_count = area.names(_SHOWN_NAMES)
    paths, is_whole = area.call_paths(_SHOWN_PATHS)
    places, levels, flame = {-1: -1}, {-1: 0}, list[dict[str, Any]]()
    for number, (total_ns, self_ns, count, parent, name) in paths.items():
        if levels.get(parent, _SHOWN_LEVELS) < _SHOWN_LEVELS:  # a parent has the lower number
            places[number], levels[number] = len(flame), levels[parent] + 1
            flame.append(described(total_ns, self_ns, count, name) | {"parent": places[parent]})
    return {
        "spans": span_count,
        "name_count": name_count,
        "names": [described(*row) for row in shown],
        "flame": flame,
        "is_flame_whole": is_whole and len(flame) == len(paths),
    }


def _swept(index: Index, tracks: list[int], start_ns: int, end_ns: int) -> Area:
    def sweep(share: list[int], area: Area | None = None) -> Area:
        area = area or Area(start_ns, end_ns, index.families, _MOST_PATHS)
        for track in share:
            spans = area.spans_of(index.spans, track)
            while spans.feed(area, _STEP_ROWS):
                index.limit_memory()
                jobs.check()
        return area

    shares = _shares(index, tracks)
    work = [partial(copy_context().run, sweep, share) for share in shares]
    whole, *others = ahead(lambda each: each(), work)
    for share, other in zip(shares[1:], others, strict=True):
        if not whole.absorb(other):
            sweep(share, whole)
    return whole


def _shares(index: Index, tracks: list[int]) -> list[list[int]]:
    """A run of the tracks for each thread, with about as many spans in each."""
    counts = {track["id"]: track["spans"] for track in index.outline["tracks"]}
    sizes = [counts.get(track, 0) for track in tracks]
    most = max(_THREAD_ROWS, sum(sizes) // limits.thread_count() + 1)
    middles = (end - size // 2 for end, size in zip(accumulate(sizes), sizes, strict=True))
    placed = groupby(zip(middles, tracks, strict=True), lambda each: each[0] // most)
    return [[track for _, track in run] for _, run in placed] or [[]]
