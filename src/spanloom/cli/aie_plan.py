"""Print a plan for AI Engine trace."""

import json
import string
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from spanloom.aie import buffers, metrics
from spanloom.aie.arrays import Array
from spanloom.aie.plan import Plan
from spanloom.aie.values import size_text
from spanloom.cli.results import write
from spanloom.cli.text import for_terminal
from spanloom.model.units import duration

_WIDTH = 96
_STEPS = {"compile_graph": "graph", "compile_kernels": "PL kernels", "link": "link"}
_ROW_LABELS = {"aie": "AI Engine", "memory": "memory", "interface": "interface"}


def print_plan(
    plan: Plan, ini: str, build: dict[str, str], xsdb: list[str], notes: list[str], style: str
) -> None:
    if style == "json":
        result = {"xrt_ini": ini, "build": build, "xsdb": xsdb, "notes": notes}
        write([json.dumps(result | (_engine_data(plan) if plan.entries else {}))], "\n")
        return
    sections = {
        _array_title(plan.array): [*_grid(plan), "", *_legend(plan)] if plan.entries else [],
        "Buffer": list(_buffer(plan)) if plan.entries else [],
        "Build with these flags, beside your own": [
            line for step, command in build.items() for line in (f"# {_STEPS[step]}", command)
        ],
        "Then run with this xrt.ini beside the executable": ini.splitlines(),
        "Or trace the AI Engines from xsdb": xsdb,
        "Notes": [line for note in notes for line in _wrapped(note, "- ")],
    }
    blocks = (
        title + "\n" + "".join(f"  {for_terminal(line)}".rstrip() + "\n" for line in lines)
        for title, lines in sections.items()
        if lines
    )
    write(["\n".join(blocks)])


def print_sets(array: Array, style: str) -> None:
    sets = [(k, name) for k in metrics.MODULES for name in metrics.sets_of(array.generation, k)]
    if style == "json":
        write([json.dumps([_set_data(array, *each) for each in sets])], "\n")
        return
    for kind, name in sets:
        lines = [f"{name}, for {metrics.TILE_NAMES[kind]}", *_slot_lines(array, kind, name)]
        write(line + "\n" for line in lines)


def _array_title(array: Array) -> str:
    return f"Array ({array.generation}, {array.columns} columns by {array.rows} rows)"


def _letters(plan: Plan) -> dict[tuple[str, str], str]:
    return dict(zip(plan.metric_sets(), string.ascii_uppercase + "abcdefgh", strict=False))


def _grid(plan: Plan) -> Iterator[str]:
    letters, columns = _letters(plan), range(plan.array.columns)
    for kind, label in _ROW_LABELS.items():
        for row in reversed(range(plan.array.rows_of(kind))):
            entries = (plan.tiles.get((kind, column, row)) for column in columns)
            cells = [letters[kind, entry.metric_set] if entry else "." for entry in entries]
            groups = ("".join(cells[first : first + 5]) for first in columns[::5])
            yield f"{label:<9} {'' if kind == 'interface' else row:>2}  {' '.join(groups)}"
            label = ""
    yield f"{'column':<14}" + "".join(f"{column:<6}" for column in columns[::5])


def _legend(plan: Plan) -> Iterator[str]:
    counts = Counter((entry.tile_kind, entry.metric_set) for entry in plan.tiles.values())
    for (kind, name), letter in _letters(plan).items():
        tiles, count = metrics.TILE_NAMES[kind], counts[kind, name]
        places = [f"{count} {tiles[:-1] if count == 1 else tiles}"] if count else []
        places += [
            f"the {tiles} of {':'.join(entry.names)}"
            for entry in plan.named
            if (entry.tile_kind, entry.metric_set) == (kind, name)
        ]
        yield from _wrapped(f"{name}, on {' and '.join(places)}", f"{letter}  ")
        yield from _slot_lines(plan.array, kind, name)
    yield ".  not traced. XRT also skips every tile that the design does not use."
    if plan.named:
        yield "   Tiles chosen by name are not drawn: the compiler decides where they lie."


def _buffer(plan: Plan) -> Iterator[str]:
    streams = f"{plan.streams} {plan.port.upper()} stream{'s' * (plan.streams > 1)}"
    rate = f"{plan.event_rate:,.0f}" if plan.event_rate >= 100 else f"{plan.event_rate:g}"
    alone = duration(plan.lasts_ns // plan.streams)
    sentences = [
        f"{size_text(plan.buffer_bytes)}, as {streams} of {size_text(plan.stream_bytes)}, holds "
        f"about {plan.events_held:,} events, at {buffers.EVENT_BYTES} bytes each.",
        f"At {rate} events a second from all tiles it lasts {duration(plan.lasts_ns)}"
        + (f"; if all take one stream, {alone}." if plan.streams > 1 else "."),
        "It is reused, so the trace goes on unless the offload falls that far behind."
        if plan.request.reuse_buffer
        else "Then the trace ends. For more, use --buffer-size, --start or --reuse-buffer.",
    ]
    for sentence in sentences:
        yield from _wrapped(sentence, "")


def _slot_lines(array: Array, kind: str, name: str) -> Iterator[str]:
    for module, slots in _slots(array, kind, name).items():
        used = "  ".join(f"{slot}={event}" for slot, event in enumerate(slots) if event)
        unit = f"{module + ' slots':<14}" if kind == "aie" else "slots  "
        yield from _wrapped(used or "not known", f"   {unit}")


def _slots(array: Array, kind: str, name: str) -> dict[str, tuple[str, ...]]:
    generation = array.generation
    return {unit: metrics.slots_of(generation, kind, unit, name) for unit in metrics.MODULES[kind]}


def _set_data(array: Array, kind: str, name: str) -> dict[str, Any]:
    return {"tile_kind": kind, "metric_set": name, "slots": _slots(array, kind, name)}


def _engine_data(plan: Plan) -> dict[str, Any]:
    return {
        "array": plan.array._asdict(),
        "tiles": [
            {"tile_kind": kind, "column": column, "row": row, "metric_set": entry.metric_set}
            for (kind, column, row), entry in sorted(plan.tiles.items())
        ],
        "metric_sets": [_set_data(plan.array, *each) for each in plan.metric_sets()],
        "buffer": {
            "bytes": plan.buffer_bytes,
            "streams": plan.streams,
            "stream_bytes": plan.stream_bytes,
            "events": plan.events_held,
            "event_rate": plan.event_rate,
            "lasts_ns": plan.lasts_ns,
        },
    }


def _wrapped(text: str, first: str) -> list[str]:
    indent = " " * len(first)
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )
