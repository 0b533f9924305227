"""Number the tracks, and describe them from metadata events and the file's own metadata."""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from spanloom.model import limits

Subject = tuple[str, str | None]  # a pid, and a tid unless the whole process is meant

# Numbers stay text, spelled as the scanner spells ids.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=lambda text: text.removesuffix(".0"))
_DESCRIPTIONS = {
    "process_name": ("name", "process"),
    "process_labels": ("labels", "labels"),
    "process_sort_index": ("sort_index", "process_order"),
    "thread_name": ("name", "thread"),
    "thread_sort_index": ("sort_index", "thread_order"),
}
_DEVICE_LABELS = ("GPU", "NPU")
_DEVICE_PROCESSES = ("/device:", "Ascend Hardware")


class Tracks:
    """A track is a process and thread that has events, or a lane of one process's async spans."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {}
        self._keys: list[tuple[str, str, bool]] = []
        self._described: dict[Subject, dict[str, str | int]] = {}

    def number(self, keys: list[bytes]) -> list[int]:
        """The ids of a scanner's tracks."""
        for key in keys:
            if key not in self._ids:
                pid, tid, _ = key.split(b"\xff")
                self._ids[key] = len(self._keys)
                self._keys.append((pid.decode(), tid.decode(), False))
        limits.check_tracks(len(self._keys))
        return [self._ids[key] for key in keys]

    def pid(self, track_id: int) -> str:
        return self._keys[track_id][0]

    def places(self, first: int) -> list[tuple[str, str]]:
        return [(pid, tid) for pid, tid, _ in self._keys[first:]]

    def add_lane(self, pid: str, name: str) -> int:
        self._keys.append((pid, name, True))
        limits.check_tracks(len(self._keys))
        return len(self._keys) - 1

    def describe(self, written: bytes) -> bool:
        """Apply a metadata event. False if it says nothing about a track."""
        if description := _description(written):
            subject, column, value = description
            self._described.setdefault(subject, {})[column] = value
            limits.check_tracks(len(self._described) // 2)  # each may have its own process
        return description is not None

    def rows(self, metadata: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        distributed, host = metadata.get("distributedInfo"), metadata.get("host_name")
        shared = {
            "rank": _integer(distributed.get("rank"), 31)
            if isinstance(distributed, dict)
            else None,
            "host": host if isinstance(host, str) else None,
        }
        for track_id, (pid, tid, is_lane) in enumerate(self._keys):
            row: dict[str, Any] = {"track_id": track_id, "pid": pid, "tid": tid, **shared}
            row |= self._described.get((pid, None), {})
            row |= {"thread": tid} if is_lane else self._described.get((pid, tid), {})
            is_device = row.get("labels", "").startswith(_DEVICE_LABELS) or row.get(
                "process", ""
            ).startswith(_DEVICE_PROCESSES)
            yield row | {"kind": "async" if is_lane else "device" if is_device else "thread"}


@lru_cache(maxsize=4096)  # producers repeat these events
def _description(written: bytes) -> tuple[Subject, str, str | int] | None:
    event = _DECODER.decode(written.decode())
    name, arguments = event.get("name"), event.get("args")
    if not isinstance(name, str) or name not in _DESCRIPTIONS or not isinstance(arguments, dict):
        return None
    argument, column = _DESCRIPTIONS[name]
    value = arguments.get(argument)
    if column.endswith("_order"):
        value = _integer(value, 63)
    elif isinstance(value, list):
        value = ", ".join(map(str, value))
    elif not isinstance(value, str):
        value = None
    tid = _text(event.get("tid")) if name.startswith("thread") else None
    return None if value is None else ((_text(event.get("pid")), tid), column, value)


def _text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _integer(value: Any, bits: int) -> int | None:
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if number.bit_length() <= bits else None
