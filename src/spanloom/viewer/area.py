"""Totals by name and a flame graph, for some tracks over a stretch of time."""

import heapq
from typing import Any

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

    def described(total_ns: int, self_ns: int, count: int, name: int) -> dict[str, Any]:
        return {
            "name": index.label(name),
            "whole_name": index.names[name].as_py()[:2000],
            "colour": index.colours[name].as_py(),
            "count": count,
            "total": str(total_ns),
            "self": str(self_ns),
        }

    names, (paths, is_whole) = area.names(), area.call_paths()
    by_self = heapq.nlargest(_SHOWN_NAMES, names, key=lambda row: row[1])
    shown = sorted({*heapq.nlargest(_SHOWN_NAMES, names), *by_self}, reverse=True)
    places, flame = {-1: -1}, list[dict[str, Any]]()
    for number in sorted(
        heapq.nlargest(_SHOWN_PATHS, range(len(paths)), key=lambda n: paths[n][0])
    ):
        total_ns, self_ns, count, parent, name = paths[number]
        if parent in places:  # a parent has the lower number
            places[number] = len(flame)
            flame.append(described(total_ns, self_ns, count, name) | {"parent": places[parent]})
    return {
        "spans": sum(row[2] for row in names),
        "name_count": len(names),
        "names": [described(*row) for row in shown],
        "flame": flame,
        "is_flame_whole": is_whole and len(flame) == len(paths),
    }
