"""Totals by name and a flame graph, for some tracks over a stretch of time."""

from functools import cache
from typing import Any

from spanloom.model.labels import shortened
from spanloom.viewer import jobs
from spanloom.viewer._totals import Area
from spanloom.viewer.asked import Asked
from spanloom.viewer.scene import Scene

_MOST_PATHS = 1 << 18
_SHOWN_NAMES, _SHOWN_PATHS = 500, 10_000
_STEP_ROWS = 1 << 19


def totals(scene: Scene, asked: Asked) -> dict[str, Any]:
    index, start_ns = scene.index, asked.number("start")
    area = Area(start_ns, asked.number("end", start_ns), index.families, _MOST_PATHS)
    for track in dict.fromkeys(asked.tracks()):
        spans = area.spans_of(index.spans, track)
        while spans.feed(area, _STEP_ROWS):
            index.limit_memory()
            jobs.check()

    @cache
    def named(name: int) -> dict[str, Any]:
        text = index.names[name].as_py()
        colour = index.colours[name].as_py()
        return {"name": shortened(text), "whole_name": text[:2000], "colour": colour}

    def described(total_ns: int, self_ns: int, count: int, name: int) -> dict[str, Any]:
        return named(name) | {"count": count, "total": str(total_ns), "self": str(self_ns)}

    shown, name_count, span_count = area.names(_SHOWN_NAMES)
    paths, is_whole = area.call_paths(_SHOWN_PATHS)
    places, flame = {-1: -1}, list[dict[str, Any]]()
    for number, (total_ns, self_ns, count, parent, name) in paths.items():
        if parent in places:  # a parent has the lower number
            places[number] = len(flame)
            flame.append(described(total_ns, self_ns, count, name) | {"parent": places[parent]})
    return {
        "spans": span_count,
        "name_count": name_count,
        "names": [described(*row) for row in shown],
        "flame": flame,
        "is_flame_whole": is_whole and len(flame) == len(paths),
    }
