"""What to record and how. Flags, a job file and Python's keywords all say it the same way."""

import json
import os
import re
import shlex
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from spanloom.model import units
from spanloom.model.errors import SettingsError, naming
from spanloom.probe.attachment import LEAST_RING_BYTES

_MOST_RING_BYTES = 16 << 30
_MOST_JOB_BYTES = 1 << 20
_POLICIES = ("wait", "drop", "overwrite")


@dataclass(frozen=True)
class Settings:
    command: list[str] = field(default_factory=list)
    output: str | None = None
    items: list[str] = field(default_factory=list)
    without: list[str] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    counters: list[str] = field(default_factory=list)
    period: float | None = None
    buffer_size: int = 16 << 20
    offload_interval: float = 0.25
    periodic_offload: bool = True
    when_full: str | None = None
    keep: tuple[int, float] | None = None  # bytes or seconds; the other is 0
    delay: float = 0
    duration: float | None = None
    steps: tuple[int, int] | None = None
    paused: bool = False
    toggle_signal: int | None = None

    @property
    def chosen_items(self) -> list[str]:
        return [item for item in dict.fromkeys(["host", *self.items]) if item not in self.without]

    @property
    def kept(self) -> tuple[int, float] | None:
        return self.keep or ((self.buffer_size, 0) if self.when_full == "overwrite" else None)

    def options_of(self, item: str) -> dict[str, str]:
        named = ((name.rpartition("."), value) for name, value in self.options.items())
        return {key: value for (owner, _, key), value in named if owner == item}

    def updated(self, written: Mapping[str, object], label: Callable[[str], str]) -> "Settings":
        """`label` names a key for an error. Null and empty text leave a setting as it is."""
        changes: dict[str, Any] = {}
        for key, value in written.items():
            name = re.sub("[- ]", "_", key.strip().lower())
            if name not in _READERS:
                raise SettingsError(f"{label(key)}: unknown; {units.suggestion(name, _READERS)}")
            if value is not None and value != "" and value != ():
                try:
                    changes[_XRT_NAMES.get(name, name)] = _READERS[name](value)
                except ValueError as error:
                    raise SettingsError(f"{label(key)}: {error}") from None
        changes["items"] = self.items + changes.get("items", [])
        changes["options"] = self.options | changes.get("options", {})
        if "when_full" in changes and changes["when_full"] != "overwrite":
            if "keep" in changes:
                raise SettingsError(f"{label('keep')}: only an overwritten buffer keeps a part")
            changes["keep"] = None
        elif "keep" in changes:
            changes["when_full"] = "overwrite"
        return replace(self, **changes)


def read_job(path: str | os.PathLike[str] | None) -> Settings:
    if path is None:
        return Settings()
    with naming(path), open(path, "rb") as file:
        if len(text := file.read(_MOST_JOB_BYTES + 1)) > _MOST_JOB_BYTES:
            raise SettingsError(f"{path}: a job file is at most 1 MiB")
    try:
        written = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(written, dict):
        raise SettingsError(f"{path}: expected a JSON object of settings")
    return Settings().updated(written, lambda key: f"{path}: {key}")


def _command(written: object) -> list[str]:
    words = shlex.split(written) if isinstance(written, str) else written
    if not isinstance(words, list | tuple) or not all(type(w) in (str, int, float) for w in words):
        raise ValueError("expected a list of words")
    return [_path(str(word)) for word in words]


def _path(written: object) -> str:
    if not isinstance(written, str) or b"\0" in os.fsencode(written):
        raise ValueError(f"expected a name, not {written!r}")
    return written


def _items(written: object) -> list[str]:
    return [word.lower() for word in units.words(written)]


def _options(written: object) -> dict[str, str]:
    if isinstance(written, list | tuple):  # NAME=VALUE, or a switch's NAME alone
        pairs = (str(each).partition("=") for each in written)
        written = {name: value if equals else "on" for name, equals, value in pairs}
    if not isinstance(written, dict):
        raise ValueError('expected an object, such as {"torch.shapes": true}')
    found: dict[str, str] = {}
    for name, value in written.items():
        if isinstance(value, dict):
            found |= _options({f"{name}.{key}": inner for key, inner in value.items()})
        elif "." not in name:
            raise ValueError(f"expected ITEM.OPTION, such as torch.shapes, not {name!r}")
        elif value is not None:
            listed = value if isinstance(value, list | tuple) else [value]
            found[name.strip().lower()] = ",".join(map(str, listed))
    return found


def _buffer_size(written: object) -> int:
    if not LEAST_RING_BYTES <= (size := units.size(written)) <= _MOST_RING_BYTES:
        raise ValueError(f"must be from 64K to 16G, not {size:,} bytes")
    return size


def _interval(written: object) -> float:
    if (seconds := units.seconds(written)) < 1e-6:
        raise ValueError("must be at least 1us")
    return seconds


def _policy(written: object) -> str:
    if (word := str(written).strip().lower()) not in _POLICIES:
        raise ValueError(f"{written!r} is unknown; {units.suggestion(word, _POLICIES)}")
    return word


def _keep(written: object) -> tuple[int, float]:
    unit = str(written).strip(" 0123456789.")
    if unit in ("", "m"):
        raise ValueError(f"{written!r} could be a time or a size; end it in s, min or MB")
    if unit.lower().endswith(("s", "min", "h")):
        return 0, _interval(written)
    size = units.size(written)
    return (size if size >= LEAST_RING_BYTES else _buffer_size(written)), 0


def _steps(written: object) -> tuple[int, int]:
    if isinstance(written, range) and written.step == 1:
        written = written.start, written.stop
    if isinstance(written, list | tuple):
        written = ":".join("" if end is None else str(end) for end in written)
    text = str(written)
    if not (found := re.fullmatch(r"(\d{0,15}):(\d{0,15})", text.replace(" ", ""))):
        raise ValueError(f"expected FIRST:END, such as 10:20, not {written!r}")
    first, end = int(found[1] or 0), int(found[2] or 1 << 62)
    if first >= end:
        raise ValueError(f"{text} holds no step, since END is left out")
    return first, end


def _signal(written: object) -> int:
    name = str(getattr(written, "name", written)).strip().upper().removeprefix("SIG")
    if name not in ("USR1", "USR2"):
        raise ValueError(f"expected USR1 or USR2, not {written!r}")
    return int(signal.Signals[f"SIG{name}"])


_READERS: dict[str, Callable[[object], object]] = {
    "command": _command,
    "output": lambda written: os.path.expanduser(_path(written)),
    "items": _items,
    "without": _items,
    "options": _options,
    "counters": units.words,
    "period": _interval,
    "buffer_size": _buffer_size,
    "offload_interval": _interval,
    "periodic_offload": units.switch,
    "when_full": _policy,
    "keep": _keep,
    "delay": units.seconds,
    "duration": _interval,
    "steps": _steps,
    "paused": units.switch,
    "toggle_signal": _signal,
    "buffer_offload_interval_us": lambda written: _interval(f"{written}us"),
    "reuse_buffer": lambda written: "overwrite" if units.switch(written) else "wait",
}
_XRT_NAMES = {"buffer_offload_interval_us": "offload_interval", "reuse_buffer": "when_full"}
