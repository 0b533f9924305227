"""XRT's runtime config: the event in each slot, and what each port is."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spanloom.aie import metrics
from spanloom.model import limits
from spanloom.model.errors import TraceError, naming

Address = tuple[int, int, str]  # a trace unit's column, row and module

_BROADCAST = 107
_LIKELIEST = ("aie-ml", "aie-ml-v2", "aie")
_NAMELESS = re.compile(r"([\[,:]\s*)(?=[,}\]])")


class Slots(NamedTuple):
    events: tuple[str, ...]  # eight, with "" for an unknown one
    ports: tuple[str, ...] = ()  # what each PORT_..._n watches


class Config(NamedTuple):
    units: dict[Address, Slots]
    generation: str | None = None
    clock_mhz: float | None = None


def read_config(path: Path, generation: str | None) -> Config:
    with naming(path), path.open("rb") as file:
        content = file.read(limits.METADATA_BYTES)
    try:
        # Its writer erases empty strings, quotes and all.
        text = _NAMELESS.sub(r'\1""', content.decode(json.detect_encoding(content)))
        whole = json.loads(text)["EventTraceConfigs"][0]
        traced = whole["TraceConfig"]
        clocks = [
            float(value)
            for key, value in (whole | traced).items()
            if re.search(r"(clock|freq).*mhz", key, re.IGNORECASE)
        ]
        # Numbers differ by generation, which it does not state.
        readings = [
            Config(dict(_units(traced, each)), each, next(iter(clocks), None))
            for each in ([generation] if generation else _LIKELIEST)
        ]
        return max(readings, key=lambda config: _agreement(traced, config))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TraceError(f"{path}: is not a runtime config of XRT ({error!r})") from error


def _entries(traced: Any) -> Iterator[tuple[str, Any]]:
    for kind, key in (("aie", "Tile"), ("memory", "MemTile"), ("interface", "InterfaceTile")):
        yield from ((kind, entry) for entry in traced.get(f"{key}TraceConfig") or () if entry)


def _agreement(traced: Any, config: Config) -> int:
    count = 0
    for kind, entry in _entries(traced):
        module = metrics.MODULES[kind][-1]
        named = set(config.units[int(entry["column"]), int(entry["row"]), module].events)
        count += sum(not event.startswith("event") for event in named)
        try:
            usual = metrics.slots_of(
                str(config.generation), kind, module, entry["event_trace_name"]
            )
        except (ValueError, KeyError):
            continue
        count += len(named & set(usual))
    return count


def _units(traced: Any, generation: str) -> Iterator[tuple[Address, Slots]]:
    for kind, entry in _entries(traced):
        core = entry["core_trace_config"] if kind == "aie" else entry
        relayed = core.get("BroadcastTraceConfig", {}).get("internal_events_broadcast") or []
        for module in metrics.MODULES[kind]:
            events = []
            unit = entry[f"{module}_trace_config"] if kind == "aie" else entry
            for written in [*unit["traced_events"], *[0] * metrics.SLOTS][: metrics.SLOTS]:
                number, source = int(written or 0), module
                if module == "memory" and 0 <= number - _BROADCAST < len(relayed):
                    number, source = int(relayed[number - _BROADCAST]), "core"
                name = metrics.event_name(generation, source, number) or f"event{number}"
                events.append(name if number > 0 else "")
            address = int(entry["column"]), int(entry["row"]), module
            yield address, Slots(tuple(events), _ports(core.get("PortTraceConfig") or {}, kind))


def _ports(config: Any, kind: str) -> tuple[str, ...]:
    """A master port leaves the stream switch: into the tile's memory, or out of the array."""
    ways = metrics.ways_of(kind)
    names = [*(config.get("names") or ()), *[""] * metrics.SLOTS]
    ports = zip(
        config.get("traced_port_ids") or (), config.get("master_str") or (), names, strict=False
    )
    return tuple(
        f"{ways[str(is_master).lower() in ('true', '1')]} {number} {name}".strip()
        if number != "" and int(number) >= 0
        else ""
        for number, is_master, name in ports
    )
