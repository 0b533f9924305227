"""Which tiles get which metric set: XRT's tile and graph selections, and their precedence."""

import re
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from spanloom.aie import metrics
from spanloom.aie.arrays import Array
from spanloom.aie.values import Misread

OFF = "off"
_MEMORY_CHANNELS = 6
_MOST_COMPARED = 100  # each entry is compared with this many stronger ones
_NUMBER = re.compile(r"\d{1,3}", re.ASCII)
_NAME = re.compile(r'[^\s#"{},/]+')
_MEMBERS = {"aie": "kernel", "memory": "buffer", "interface": "port"}

Place = tuple[int, int]  # a column, and a row counted among tiles of one kind


class Entry(NamedTuple):
    """A graph entry has `names`. A tile entry has two `corners`, one, or none for all tiles."""

    tile_kind: str
    metric_set: str
    names: tuple[str, ...] = ()
    corners: tuple[Place, ...] = ()
    channels: tuple[int, ...] = ()

    @property
    def key(self) -> str:
        return key_of("graph" if self.names else "tile", self.tile_kind)

    @property
    def strength(self) -> int:
        if self.names:
            return int(self.names[0] != "all")
        return (2, 4, 3)[len(self.corners)]

    @property
    def is_named(self) -> bool:
        """If so, only the compiled design says which tiles it selects."""
        return any(name != "all" for name in self.names)

    def covers(self, other: "Entry") -> bool:
        if self.corners:
            (left, low), (right, high) = self.corners[0], self.corners[-1]
            inside = [left <= c <= right and low <= r <= high for c, r in other.corners]
            return bool(inside) and all(inside)
        if self.is_named:
            pairs = zip(self.names, other.names, strict=False)
            return bool(other.names) and all(mine in ("all", theirs) for mine, theirs in pairs)
        return True

    def __str__(self) -> str:
        form = "{0}" if self.tile_kind == "interface" else "{{{0},{1}}}"
        where = self.names or [form.format(*corner) for corner in self.corners] or ["all"]
        return ":".join([*where, self.metric_set, *map(str, self.channels)])


def key_of(basis: str, tile_kind: str) -> str:
    return f"{basis}_based_{tile_kind}_tile_metrics"


KEYS = {key_of(*pair): pair for pair in product(("graph", "tile"), metrics.MODULES)}


def split(value: str) -> list[str]:
    return [entry for entry in value.replace(" ", "").split(";") if entry]


def read(key: str, written: str, array: Array | None) -> Entry:
    """One entry under that key, as XRT reads it; `Misread` if it would not do as it says."""
    basis, kind = KEYS[key]
    if array and not array.rows_of(kind):
        effect = f"generation {array.generation} has no memory tiles, so XRT ignores {written!r}"
        raise Misread(effect, "Remove it")
    entry = _entry(kind, written, array, is_graph=basis == "graph")
    known = [*metrics.sets_of(_generation(array), kind), OFF]
    if metrics.unaliased(kind, entry.metric_set) not in known:
        effect = f"XRT does not know the set {entry.metric_set!r}, and traces {known[0]} instead"
        try:
            fix = f"Write {_respelled(entry, array)}"
        except ValueError as error:
            fix = f"Change the set: {str(error).rpartition('; ')[2]}"
        raise Misread(effect, fix)
    return entry


def understand(tile_kind: str, written: str, array: Array) -> Entry:
    """An entry of either form or a set alone, under any spelling, or `ValueError`."""
    if re.fullmatch(r"[^\W\d]\w*", written) and written != "all":
        written = f"all:{written}"
    try:
        entry = _entry(tile_kind, written, array, is_graph=_is_graph_form(written))
    except Misread as misread:
        raise ValueError(f"{misread.effect.partition(', so XRT')[0]}. {misread.fix}") from None
    return _respelled(entry, array)


def by_strength(entries: Iterable[Entry]) -> list[Entry]:
    """Weakest first. Among equals the later wins."""
    return sorted(entries, key=lambda entry: entry.strength)


def placed(entries: Iterable[Entry], array: Array) -> dict[tuple[str, int, int], Entry]:
    """The entry that wins each traced tile, by kind, column and row. Named ones have no place."""
    winners = {}
    for entry in by_strength(entry for entry in entries if not entry.is_named):
        whole = ((0, 0), (array.columns - 1, array.rows_of(entry.tile_kind) - 1))
        corners = entry.corners or whole
        for column, row in product(*(range(corners[0][n], corners[-1][n] + 1) for n in (0, 1))):
            winners[entry.tile_kind, column, row] = entry
    return {tile: entry for tile, entry in winners.items() if entry.metric_set != OFF}


def overridden(entries: Iterable[Entry]) -> Iterable[tuple[Entry, Entry]]:
    """Each entry that selects nothing, with the one that takes all its tiles.

    Not on interface tiles, where a set takes only the tiles whose ports go its way.
    """
    wide: list[Entry] = []
    single: dict[tuple[str, tuple[Place, ...]], Entry] = {}
    for entry in reversed(by_strength(e for e in entries if e.tile_kind != "interface")):
        winners = (e for e in wide if e.tile_kind == entry.tile_kind and e.covers(entry))
        if winner := single.get((entry.tile_kind, entry.corners)) or next(winners, None):
            yield entry, winner
        elif len(entry.corners) == 1:
            single[entry.tile_kind, entry.corners] = entry
        elif len(wide) < _MOST_COMPARED:
            wide.append(entry)


def _entry(kind: str, written: str, array: Array | None, *, is_graph: bool) -> Entry:
    if re.search(r":[^\W\d]\w*,", written):
        effect = f"{written!r} has a comma between entries, so XRT misreads both"
        raise Misread(effect, "Put ; between them")
    entry = (_graph_entry if is_graph else _tile_entry)(kind, written)
    if not entry.metric_set:
        raise Misread(
            f"{written!r} names no set, so XRT does not trace its tiles", "Add one, or off"
        )
    if array:
        _check_bounds(entry, array)
    return entry


def _is_graph_form(written: str) -> bool:
    first, *rest = written.split(":")
    if first.lower() == "all":
        return len(rest) > 1 and not _NUMBER.fullmatch(rest[1])
    return bool(rest) and bool(re.match(r"[^\W\d]", first))


def _graph_entry(kind: str, written: str) -> Entry:
    fields, member = written.split(":"), _MEMBERS[kind]
    if _corner(kind, fields[0]):
        effect = f"{written!r} names tiles, so XRT finds no such graph and skips it"
        raise Misread(effect, f"Move it to {key_of('tile', kind)}")
    if len(fields) == 2 or (len(fields) > 2 and _NUMBER.fullmatch(fields[2])):
        effect = f"{written!r} lacks a {member}, so XRT takes {fields[1]!r} for one and skips it"
        raise Misread(effect, f"Write {':'.join([fields[0], 'all', *fields[1:]])}")
    if len(fields) < 3 or not all(_NAME.fullmatch(n) and n.isprintable() for n in fields[:2]):
        effect = f"{written!r} is not a selection, so XRT skips it"
        raise Misread(effect, f"Write GRAPH:{member.upper()}:SET, where either name may be all")
    if any(name != "all" == name.lower() for name in fields[:2]):
        effect = f"{written!r} has all in another case, so XRT takes it for a name and skips it"
        raise Misread(effect, "Write all")
    return Entry(kind, fields[2], tuple(fields[:2]), channels=_channels(kind, written, fields[3:]))


def _tile_entry(kind: str, written: str) -> Entry:
    fields = written.split(":")
    if _is_graph_form(written) and len(fields) > 2:
        move = f"it to {key_of('graph', kind)}"
        if fields[0] != "all":
            raise Misread(f"{written!r} names a graph, so XRT skips it", f"Move {move}")
        known = metrics.sets_of(_generation(None), kind)
        if fields[1] not in known:
            raise Misread(
                f"{written!r} is a graph selection, so XRT takes {fields[1]!r} for the set and "
                f"traces {known[0]} instead",
                f"Write all:{':'.join(fields[2:])}, or move {move}",
            )
    corners = [corner for field in fields[:2] if (corner := _corner(kind, field))]
    is_all = fields[0] == "all"
    if len(fields) <= max(len(corners), 1) or not (is_all or _corner(kind, fields[0])):
        place = "COLUMN" if kind == "interface" else "{COLUMN,ROW}"
        fix = f"Write all:SET, {place}:SET or {place}:{place}:SET"
        raise Misread(f"{written!r} is not a selection, so XRT skips it", fix)
    corners = [] if is_all else corners
    metric_set, *channels = fields[max(len(corners), 1) :]
    entry = Entry(kind, metric_set, (), tuple(corners), _channels(kind, written, channels))
    if len(corners) == 2:
        columns, rows = (sorted(axis) for axis in zip(*corners, strict=True))
        ordered = entry._replace(corners=tuple(zip(columns, rows, strict=True)))
        if ordered != entry:
            raise Misread(f"{written!r} runs backwards, so XRT skips it", f"Write {ordered}")
    return entry


def _corner(kind: str, field: str) -> Place | None:
    numbers = [field, "0"] if kind == "interface" else re.sub("[{}]", "", field).split(",")
    if len(numbers) != 2 or not all(map(_NUMBER.fullmatch, numbers)):
        return None
    return int(numbers[0]), int(numbers[1])


def _channels(kind: str, written: str, fields: list[str]) -> tuple[int, ...]:
    if len(fields) > 2 or not all(map(_NUMBER.fullmatch, fields)):
        raise Misread(
            f"{written!r} has more than channels after its set, so XRT ignores that part",
            "Give at most two channel numbers, and put ; between entries",
        )
    channels = tuple(map(int, fields))
    if kind == "memory" and max(channels, default=0) >= _MEMORY_CHANNELS:
        effect = f"{written!r} names a channel that memory tiles lack, so XRT cannot trace it"
        raise Misread(effect, f"Choose from 0 to {_MEMORY_CHANNELS - 1}")
    return channels


def _check_bounds(entry: Entry, array: Array) -> None:
    rows = array.rows_of(entry.tile_kind)
    if any(column >= array.columns or row >= rows for column, row in entry.corners):
        fix = f"Keep to columns 0 to {array.columns - 1}"
        if entry.tile_kind != "interface":
            fix += f" and rows 0 to {rows - 1}, counted among {metrics.TILE_NAMES[entry.tile_kind]}"
        raise Misread(f"'{entry}' leaves the array, so XRT skips the tiles outside it", fix)


def _respelled(entry: Entry, array: Array | None) -> Entry:
    name = entry.metric_set.lower()
    if name != OFF:
        name = metrics.set_named(_generation(array), entry.tile_kind, entry.metric_set)
    return entry._replace(metric_set=name)


def _generation(array: Array | None) -> str:
    """The newest has every set."""
    return array.generation if array else metrics.GENERATIONS[-1]
