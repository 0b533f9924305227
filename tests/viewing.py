"""Helpers for the viewer's tests: a client, and slow, obvious answers to check it against."""

import http.client
import json
import math
import random
from collections import Counter
from fractions import Fraction
from urllib.parse import urlsplit

from support import rows

import spanloom
from spanloom.model.schema import Batch
from spanloom.store.writer import TraceWriter
from spanloom.viewer._names import colour_of

EPOCH_NS = 1_712_195_495_406_752_797
COLOUR_MASK = 63


class RefusedError(Exception):
    pass


class Client:
    """Asks what the page asks, over a real socket."""

    def __init__(self, url):
        self.url = urlsplit(url)

    def request(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.url.netloc, timeout=60)
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        response.content = response.read()
        connection.close()
        return response

    def ask(self, question, **fields):
        response = self.request("POST", self.url.path + question, json.dumps(fields))
        if response.status != 200:
            raise RefusedError(f"{response.status} {response.content.decode()}")
        return response.content if question == "frame" else json.loads(response.content)

    def row(self, view, row, **fields):
        """One row's bytes and labels."""
        content = self.ask("frame", **view, rows=[row], label_pixels=1, **fields)
        size = int.from_bytes(content[:4], "little")
        head = json.loads(content[4 : 4 + size])
        labels = [(a, b, head["names"][str(name)], flag) for a, b, name, flag in head["labels"][0]]
        return content[4 + size :], labels


def stored(folder, source="chrome", **tables):
    """A trace of rows given as tuples, on two tracks."""
    folder.mkdir()
    tracks = [{"track_id": n, "pid": "1", "tid": str(n), "kind": "thread"} for n in (0, 300)]
    with TraceWriter(folder) as writer:
        writer.add(Batch.of_rows("tracks", tracks))
        for table, listed in tables.items():
            for first in range(0, len(listed), 500):
                writer.add(Batch.of_tuples(table, listed[first : first + 500]))
        writer.finish("made", source, {})
    return spanloom.open(folder)


def random_trace(source, folder):
    """Nested, overlapping, tied, empty and unfinished spans, in bursts, with marks and samples."""
    base = source.choice([EPOCH_NS, -EPOCH_NS, 1])
    scale = source.choice([30, 3000, 10**6, 10**17])
    bursts = [source.randrange(scale) for _ in range(source.randint(1, 20))]

    def time_ns():
        return base + source.choice(bursts) + int(scale * source.random() ** 4)

    def duration_ns():
        usual = int(scale / 300 * source.random() ** 6)
        return source.choices([usual, 0, 2, source.randrange(scale), None], [500, 30, 50, 3, 1])[0]

    def count():
        return source.choice([0, 1, 40, 1500])

    def track():
        return source.choice([0, 0, 300])

    values = [0.0, -3.5, 1e300, math.nan, math.inf]
    return stored(
        folder,
        spans=[
            (track(), f"n{chr(97 + n % 26)}{n}", "", time_ns(), duration_ns(), None, "{}")
            for n in range(count())
        ],
        marks=[(track(), f"m{n}", "", time_ns(), "{}") for n in range(count())],
        samples=[
            (0, "c", source.choice("ab"), time_ns(), source.choice([*values, *[n * 1e297] * 50]))
            for n in range(count())
        ],
    )


def random_view(source, outline):
    first, end = int(outline["first"]), int(outline["end"])
    duration = max(1, int((end - first) * 1.2 * source.random() ** source.choice([0, 1, 8])))
    start = source.randint(first - duration // 2 - 1, end - duration // 2 + 1)
    return {"start": start, "duration": duration, "width": source.choice([1, 7, 64, 300])}


def pixels_of(start, duration, view):
    """The pixels that hold any of a span."""
    scale = Fraction(view["width"], view["duration"])
    first = math.floor((start - view["start"]) * scale)
    end = max(math.ceil((start + duration - view["start"]) * scale), first + 1)
    return range(max(first, 0), min(end, view["width"]))


def drawn_spans(trace, end_ns):
    """Each span's name, track, depth, start, and the duration that it is drawn with."""
    drawn, lasting = [], {None}
    columns = "span_id, parent_id, name, track_id, depth, start_ns, duration_ns"
    for span_id, parent, *place, start, duration in rows(
        trace, f"SELECT {columns} FROM spans ORDER BY depth"
    ):
        if duration is None and parent in lasting:
            lasting.add(span_id)
            duration = int(end_ns) - start
        drawn.append((*place, start, duration or 0))
    return drawn


def check_row(client, view, row, events):
    """`events` has the start and duration of each name that the row could show."""
    longest = {}
    for start, duration in events.values():
        for pixel in pixels_of(start, duration, view):
            longest[pixel] = max(longest.get(pixel, 0), duration)
    content, labels = client.row(view, row)
    shown = {pixel: name for first, end, name, _ in labels for pixel in range(first, end)}
    assert {pixel: events[name][1] for pixel, name in shown.items()} == longest
    assert all(pixel in pixels_of(*events[name], view) for pixel, name in shown.items())
    colours = [colour_of(shown[pixel]) if pixel in shown else 0 for pixel in range(view["width"])]
    assert [byte & COLOUR_MASK for byte in content] == colours
    pixel = view["width"] // 2
    picked = client.ask("pick", **view, row=row, pixel=pixel, reach=0)
    assert (picked and picked["name"]) == shown.get(pixel)


def check_counter(client, view, counter, samples):
    expected, (low, high) = (
        [],
        (counter["low"], counter["high"] if counter["high"] > counter["low"] else 1),
    )
    for pixel in range(view["width"]):
        left, right = (
            view["start"] + Fraction(edge * view["duration"], view["width"])
            for edge in (pixel, pixel + 1)
        )
        held = [value for time, value in samples if left <= time < right]
        if not any(time == left for time, _ in samples):
            held += [value for time, value in samples if time < left][-1:]
        levels = [1 + round((v - low) / (high - low) * 254) for v in held if math.isfinite(v)]
        expected += [min(levels, default=0), max(levels, default=0)]
    found = client.row(view, {"series": counter["series"]})[0]
    assert all(abs(a - b) <= 1 and bool(a) == bool(b) for a, b in zip(found, expected, strict=True))


def check_area(client, view, spans):
    start, end = view["start"], view["start"] + view["duration"]
    expected = Counter(
        {
            name: min(first + duration, end) - max(first, start)
            for name, _, _, first, duration in spans
            if pixels_of(first, duration, view)
        }
    )
    found = client.ask("totals", start=start, end=end, tracks=[0, 300])
    assert found["spans"] == len(expected)
    assert all(int(row["total"]) == expected[row["name"]] for row in found["names"])
    assert [int(row["total"]) for row in found["names"][:500]] == sorted(expected.values())[::-1][
        :500
    ]


def check_random_trace(seed, folder):
    source = random.Random(seed)
    with random_trace(source, folder) as trace, trace.view(browser=False) as viewer:
        client = Client(viewer.url)
        outline = client.ask("outline", known=0)
        spans = drawn_spans(trace, outline["end"])
        marks = [
            (n, t, -1, at, 0)
            for n, t, at in rows(trace, "SELECT name, track_id, time_ns FROM marks")
        ]
        samples = sorted(
            rows(trace, "SELECT time_ns, value, unit FROM samples"), key=lambda r: r[0]
        )
        for _ in range(8):
            view = random_view(source, outline)
            for depth in (-1, 0, 0, 1, 2, source.randrange(12)):
                tracks = source.choice([[0], [300], [0, 300]])
                events = {e[0]: e[3:] for e in spans + marks if e[1] in tracks and e[2] == depth}
                check_row(client, view, {"tracks": tracks, "depth": depth}, events)
            check_area(client, view, spans)
            for counter in (c for track in outline["tracks"] for c in track["counters"]):
                own = [(time, value) for time, value, unit in samples if unit == counter["unit"]]
                check_counter(client, view | {"width": min(view["width"], 7)}, counter, own)
        query = (
            "SELECT span_id, depth, self_ns::VARCHAR FROM spans ORDER BY unfinished DESC LIMIT 9"
        )
        for span_id, depth, self_ns in rows(trace, query):
            event = client.ask("details", id=f"s{span_id}")["event"]
            assert (event["depth"], event["self"]) == (depth, self_ns)
