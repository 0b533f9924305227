"""What raw words do not say: their events, their clock, and the programs that ran."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from spanloom.aie import metrics
from spanloom.formats.aie import detect
from spanloom.formats.aie.config import Config, Slots, read_config
from spanloom.formats.aie.symbols import Symbols
from spanloom.formats.aie.timers import Timers, read_timers
from spanloom.model.errors import SettingsError, TraceError
from spanloom.model.notices import Notices
from spanloom.model.units import suggestion

Content = TypeVar("Content")

LEAST_MHZ, MOST_MHZ = 1, 100_000
_KINDS = {module: kind for kind, modules in metrics.MODULES.items() for module in modules}
_PLACE = re.compile(r"(?:\{?(\d{1,3}),(\d{1,2})\}?(?::|$))?(.*)")


class Choices(NamedTuple):
    """The user's own, which beat what lies beside the words."""

    slots: Sequence[str] = ()  # each `[[COLUMN,ROW:]MODULE=]EVENT,...`
    metric_sets: Sequence[str] = ()  # each `[[COLUMN,ROW:]KIND=]SET`
    generation: str | None = None
    clock_mhz: float | None = None
    config: Path | None = None
    programs: Path | None = None


class Context:
    """That of one device. A bad file that the user named is an error; one beside, a notice."""

    def __init__(
        self, choices: Choices, beside: Path | None, device: int, notices: Notices
    ) -> None:
        self._notices = notices
        found = detect.companions(beside) if beside else []
        self._config = (
            read_config(choices.config, choices.generation)
            if choices.config
            else self._own(
                found, detect.CONFIG, device, lambda at: read_config(at, choices.generation)
            )
        ) or Config({})
        self.timers: Timers | None = self._own(found, detect.TIMESTAMPS, device, read_timers)
        stated = choices.clock_mhz, self._config.clock_mhz, self.timers and self.timers.clock_mhz
        self.clock_mhz = next((mhz for mhz in stated if mhz and LEAST_MHZ <= mhz <= MOST_MHZ), None)
        self._generation = choices.generation or self._config.generation or "aie-ml"
        self.has_heartbeat = self._generation == "aie"
        self._chosen: dict[tuple[int | None, int | None, str], Slots] = {}
        for written in choices.metric_sets:
            self._choose_set(written)
        for written in choices.slots:
            self._choose_slots(written)
        if choices.programs and not (found := detect.programs_in(choices.programs)):
            raise TraceError(f"{choices.programs}: holds no core_C_R.elf, nor aie/C_R/Release/C_R")
        # One or two rows of memory tiles lie below the others, by device.
        first_rows = (1,) if self._generation == "aie" else (3, 2)
        self._programs = max(
            (_by_tile(found, first_row) for first_row in first_rows),
            key=lambda programs: sum((*tile, "core") in self._config.units for tile in programs),
        )
        self._symbols: dict[tuple[int, int], Symbols | None] = {}

    def slots(self, column: int, row: int, module: str) -> Slots | None:
        chosen = self._chosen.get((column, row, module)) or self._chosen.get((None, None, module))
        return chosen or self._config.units.get((column, row, module))

    def unmatched(self, present: set[tuple[int, int, str]]) -> list[str]:
        """The tiles that the user named in vain."""
        tiles = {place[:2] for place in self._chosen if place[0] is not None}
        return sorted(f"tile {c},{r}" for c, r in tiles - {place[:2] for place in present})

    def symbols(self, column: int, row: int) -> Symbols | None:
        if (column, row) not in self._symbols:
            path = self._programs.get((column, row))
            self._symbols[column, row] = self._read(path, Symbols) if path else None
        return self._symbols[column, row]

    def _own(
        self, found: list[Path], stem: str, device: int, read: Callable[[Path], Content]
    ) -> Content | None:
        by_name = {path.stem: path for path in found}
        path = by_name.get(f"{stem}_{device}") or by_name.get(stem)
        return self._read(path, read) if path else None

    def _read(self, path: Path, read: Callable[[Path], Content]) -> Content | None:
        try:
            return read(path)
        except TraceError as error:
            self._notices.add("skipped_file", 1, str(error))
            return None

    def _choose_set(self, written: str) -> None:
        column, row, kind, name = _parts("--metrics", written, list(metrics.MODULES))
        try:
            name = metrics.set_named(self._generation, kind, name)
        except ValueError as error:
            raise SettingsError(f"--metrics: {error}") from error
        ways = metrics.ways_of(kind)
        ways_used = [way for way in ways if way.lower() in name] or ways
        count = 4 // len(ways_used) if kind == "interface" else 2
        is_known = kind == "aie" or len(ways_used) == 1  # else the design orders its ports
        ports = tuple(f"{way} {n}" for way in ways_used for n in range(count) if is_known)
        for module in metrics.MODULES[kind]:
            events = metrics.slots_of(self._generation, kind, module, name)
            self._chosen[column, row, module] = Slots(events, ports)

    def _choose_slots(self, written: str) -> None:
        column, row, module, names = _parts("--slots", written, list(_KINDS))
        events = [name.strip() for name in re.split("[,;]", names)]
        if len(events) > metrics.SLOTS:
            raise SettingsError(f"--slots: a unit has {metrics.SLOTS} slots, not {len(events)}")
        ports = [""] * metrics.SLOTS
        for slot, event in enumerate(events):
            if found := re.fullmatch(r"(PORT_[A-Z]+_([0-7])):(in|out)", event, re.IGNORECASE):
                events[slot] = found[1]
                ports[int(found[2])] = "S2MM" if found[3].lower() == "in" else "MM2S"
        events += [""] * (metrics.SLOTS - len(events))
        self._chosen[column, row, module] = Slots(tuple(events), tuple(ports))


def _by_tile(paths: list[Path], first_row: int) -> dict[tuple[int, int], Path]:
    named = ((detect.PROGRAM.fullmatch(path.name), path) for path in reversed(paths))
    return {(int(n[2]), int(n[3]) + (0 if n[1] else first_row)): path for n, path in named if n}


def _parts(flag: str, written: str, kinds: list[str]) -> tuple[int | None, int | None, str, str]:
    place, _, value = written.rpartition("=")
    found = _PLACE.fullmatch("".join(place.lower().split()))
    assert found
    if (kind := found[3] or kinds[0]) not in kinds:
        raise SettingsError(f"{flag}: {kind!r} is unknown; {suggestion(kind, kinds)}")
    column, row = (None if text is None else int(text) for text in found.group(1, 2))
    return column, row, kind, value
