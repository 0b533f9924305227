"""Frames: the pixels of the rows on screen, and the event under one of them.

A request has `start`, `duration` and `width`. A row is `{tracks, depth}`, whose lanes are painted
over one another, or `{series}`.
"""

import json
from typing import Any

from spanloom.viewer._paint import Painter
from spanloom.viewer.asked import Asked
from spanloom.viewer.index import Event
from spanloom.viewer.scene import Scene
from spanloom.viewer.search import pattern_of

_MOST_PIXELS, _MOST_ROWS = 16_384, 2048
_LAST_NS = (1 << 63) - 1


def frame(scene: Scene, asked: Asked) -> bytes:
    """Four bytes of length, JSON with each row's labels, then each row's bytes."""
    index, painter = scene.index, _painter(asked)
    label_pixels = asked.number("label_pixels", 1, _MOST_PIXELS)
    matches = scene.matches(pattern_of(asked.text("find")))
    strips, labels = [], list[list[tuple[int, int, int, int]]]()
    for row in asked.parts("rows", _MOST_ROWS):
        if row.has("series"):
            low, high = index.ranges.get(series := row.number("series"), (0, 0))
            strips.append(painter.plot(index.samples, series, low, high if high > low else 1))
            labels.append([])
        else:
            _paint(scene, painter, row)
            pixels, wide = painter.pixels(index.colours, matches, label_pixels)
            strips.append(pixels)
            labels.append(wide)
    names = {name: index.label(name) for name in {label[2] for row in labels for label in row}}
    head = json.dumps({"labels": labels, "names": names}, separators=(",", ":")).encode()
    return b"".join([len(head).to_bytes(4, "little"), head, *strips])


def pick(scene: Scene, asked: Asked) -> Event | None:
    """What is shown at `pixel`, or else nearest to it, within `reach` pixels."""
    painter, row, width = _painter(asked), asked.part("row"), asked.number("width")
    pixel, reach = asked.number("pixel", 0, width - 1), asked.number("reach", 0, 64)
    _paint(scene, painter, row)
    depth = row.number("depth")
    near = range(max(pixel - reach, 0), min(pixel + reach + 1, width))
    for tried in sorted(near, key=lambda each: abs(each - pixel)):
        if shown := painter.shown_at(tried):
            found = (scene.index.locate(t, range(depth, depth + 1), *shown) for t in row.tracks())
            return next(filter(None, found))
    return None


def sample(scene: Scene, asked: Asked) -> dict[str, Any] | None:
    """The sample that is in force at `time`."""
    found = scene.index.samples.sample_at(asked.number("series"), asked.number("time"))
    return found and {"time": str(found[0]), "value": repr(found[1])}


def _painter(asked: Asked) -> Painter:
    start_ns = asked.number("start")
    duration_ns = asked.number("duration", 1, _LAST_NS - start_ns)
    return Painter(start_ns, duration_ns, asked.number("width", 1, _MOST_PIXELS))


def _paint(scene: Scene, painter: Painter, row: Asked) -> None:
    lanes, depth = scene.index.lane(row.number("depth", -1, 1 << 40))
    painter.clear()
    for track in row.tracks():
        painter.add(lanes, track, depth)
