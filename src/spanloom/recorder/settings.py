"""What to record and how. Flags, a job file and Python's keywords all say it the same way."""

import itertools
import json
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spanloom.model import units
from spanloom.model.errors import SettingsError, SpanloomError, naming
from spanloom.probe.attachment import LEAST_RING_BYTES
from spanloom.recorder import ascend_job
from spanloom.store import folders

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
    directory: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    profile: dict[str, Any] = field(default_factory=dict)  # the keys of an Ascend job
    outbox: tuple[str, int] | None = None  # for a remote client: all jobs' folder, and their quota

    @property
    def chosen_items(self) -> list[str]:
        return [item for item in dict.fromkeys(["host", *self.items]) if item not in self.without]

    @property
    def kept(self) -> tuple[int, float] | None:
        return self.keep or ((self.buffer_size, 0) if self.when_full == "overwrite" else None)

    def trace_path(self) -> Path:
        """A name that we choose is reserved, so create the trace next."""
        if self.output:
            return Path(self.output)
        folder = Path(os.path.expanduser(self.profile.get("result_dir", "")))
        script = next((word for word in self.command[:3] if word.endswith(".py")), self.command[0])
        stem = f"{Path(script).stem[:64]}-{time.strftime('%Y%m%d-%H%M%S')}"
        names = (f"{stem}-{n}.loom" if n > 1 else f"{stem}.loom" for n in itertools.count(1))
        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            return next(folder / name for name in names if folders.reserve(folder / name))

    def on_this_machine(self) -> "Settings":
        """With an Ascend job's items as what can be recorded here."""
        check_system()
        if not self.profile:
            return self
        items, options, variables = ascend_job.on_this_machine(self.profile)
        is_recorded = {item: item not in self.without for item in items}
        options = {
            name: value for name, value in options.items() if is_recorded[name.partition(".")[0]]
        }
        program = self.command[0]
        if "/" in program and program == _application(self.profile):  # not within `directory`
            program = os.path.abspath(os.path.expanduser(program))
        return replace(
            self,
            command=[program, *self.command[1:]],
            items=self.items + items,
            options=options | self.options,
            environment=variables | self.environment,
        )

    def options_of(self, item: str) -> dict[str, str]:
        named = ((name.rpartition("."), value) for name, value in self.options.items())
        return {key: value for (owner, _, key), value in named if owner == item}

    def updated(self, written: Mapping[str, object], label: Callable[[str], str]) -> "Settings":
        """`label` names a key for an error. Null and empty text leave a setting as it is."""
        changes: dict[str, Any] = {}
        readers, profile = _READERS | ascend_job.READERS, dict(self.profile)
        for key, value in written.items():
            name = re.sub("[- ]", "_", key.strip().lower())
            if name not in readers:
                raise SettingsError(f"{label(key)}: unknown; {units.suggestion(name, readers)}")
            if value is not None and value != "" and value != ():
                try:
                    read = readers[name](value)
                except ValueError as error:
                    raise SettingsError(f"{label(key)}: {error}") from None
                (changes if name in _READERS else profile)[_XRT_NAMES.get(name, name)] = read
        if profile != self.profile:
            changes = _launch_of(profile) | changes | {"profile": profile}
        changes["environment"] = self.environment | changes.get("environment", {})
        changes["items"] = self.items + changes.get("items", [])
        changes["options"] = self.options | changes.get("options", {})
        if "when_full" in changes and changes["when_full"] != "overwrite":
            if "keep" in changes:
                raise SettingsError(f"{label('keep')}: only an overwritten buffer keeps a part")
            changes["keep"] = None
        elif "keep" in changes:
            changes["when_full"] = "overwrite"
        return replace(self, **changes)


def check_system() -> None:
    if sys.platform != "linux":
        raise SpanloomError(
            "recording needs Linux; `spanloom record --host ssh://USER@HOST` records on a machine "
            "that has it"
        )


def read_job(path: str | os.PathLike[str] | None, profile: str | None = None) -> Settings:
    """From a file, then from `--profile`, which is JSON or `@FILE`."""
    settings = Settings()
    for file in filter(None, [path, profile and profile[1:] * profile.startswith("@")]):
        with naming(file), open(os.path.expanduser(file), "rb") as opened:
            if len(text := opened.read(_MOST_JOB_BYTES + 1)) > _MOST_JOB_BYTES:
                raise SettingsError(f"{file}: a job file is at most 1 MiB")
        settings = _with_job(settings, text, file)
    if profile is not None and not (profile.startswith("@") and profile[1:]):
        settings = _with_job(settings, profile.encode(errors="replace"), "--profile")
    return settings


def _with_job(settings: Settings, text: bytes, name: object) -> Settings:
    try:
        written = json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = "; for a file, write @FILE" * (name == "--profile" and b"{" not in text)
        raise SettingsError(f"{name}: not valid JSON: {error}{advice}") from None
    if not isinstance(written, dict):
        raise SettingsError(f"{name}: expected a JSON object of settings")
    return settings.updated(written, lambda key: f"{name}: {key}")


def _application(profile: ascend_job.Profile) -> str:
    return str(os.path.join(profile.get("app_dir", ""), profile.get("app", "")))


def _launch_of(profile: ascend_job.Profile) -> dict[str, Any]:
    command = [_application(profile), *profile.get("app_parameters", ())]
    directory = profile.get("app_working_dir") or profile.get("app_dir")
    return {"command": command, "directory": directory} if "app" in profile else {}


def _environment(written: object) -> dict[str, str]:
    if isinstance(written, list | tuple) and all("=" in str(each) for each in written):
        written = dict(str(each).split("=", 1) for each in written)
    if not isinstance(written, dict) or any(not name or "=" in name for name in written):
        raise ValueError("expected NAME=VALUE")
    return {_path(name): _path(str(value)) for name, value in written.items()}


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
    "directory": _path,
    "environment": _environment,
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
