"""The packets in which Arm NN describes itself and its counters. Bad ones raise `struct.error`."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

_MOST_COUNTERS = 1 << 16


class Process(NamedTuple):
    pid: int
    software: str
    name: str


class Counter(NamedTuple):
    uid: int
    name: str  # with its core, if it has one for each
    unit: str
    description: str
    category: str
    device: str | None
    counter_set: str | None
    multiplier: float
    is_delta: bool

    @property
    def full_name(self) -> str:
        return f"{self.device} {self.name}" if self.device else self.name


class Body:
    def __init__(self, data: bytes, order: str) -> None:
        self._data, self._order = data, order

    def process(self) -> Process:
        _, _, _, pid, _, _, software, name = self._read("8I", 0)
        return Process(pid, self._text(software), self._text(name))

    def counters(self) -> dict[int, Counter]:
        device_count, devices_at, set_count, sets_at, count, categories_at = self._read("6I", 0)
        devices, sets = self._names(device_count, devices_at), self._names(set_count, sets_at)
        found: dict[int, Counter] = {}
        left = _MOST_COUNTERS
        for category in self._table(count, categories_at):
            count, table_at, name_at = self._read("3I", category)
            for at in self._table(count, category + table_at):
                uids, owners, kind, multiplier, *offsets = self._read("3Id3I", at)
                name, description, unit = (self._string(at, offset) for offset in offsets)
                first, cores = uids & 0xFFFF, max((uids >> 16) - (uids & 0xFFFF) + 1, 1)
                if (left := left - cores) < 0:
                    raise struct.error
                group, owned = (
                    self._string(category, name_at),
                    (devices.get(owners >> 16), sets.get(owners & 0xFFFF)),
                )
                whole = Counter(
                    first, name, unit, description, group, *owned, multiplier, kind >> 16 == 0
                )
                for core in range(cores):
                    own = name + f"[{core}]" * (cores > 1)
                    found[first + core] = whole._replace(uid=first + core, name=own)
        return found

    def _read(self, layout: str, at: int) -> tuple[Any, ...]:
        return struct.unpack_from(self._order + layout, self._data, at)

    def _text(self, at: int) -> str:
        return self._data[at : at + 4096].partition(b"\0")[0].decode(errors="replace")

    def _string(self, record: int, offset: int) -> str:
        return self._text(record + offset + 4) if offset else ""

    def _table(self, count: int, at: int) -> Iterator[int]:
        return (at + offset for offset in self._read(f"{count >> 16}I", at))

    def _names(self, count: int, at: int) -> dict[int, str]:
        """Of devices or of sets, by uid. A counter's 0 means none."""
        records = ((each, *self._read("2I", each)) for each in self._table(count, at))
        return {uid >> 16: self._string(each, name) for each, uid, name in records if uid >> 16}
