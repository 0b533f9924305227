"""The job JSON of Ascend's `IDE-daemon-client --profile`, and what each of its items becomes."""

import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from spanloom.model import units

Profile = Mapping[str, Any]


class Item(NamedTuple):
    flags: str  # msprof's
    in_timeline: str  # a pattern for the process, a space, and the name of what msprof adds
    elsewhere: tuple[str, ...]  # our items, each alone or with a pattern for its counters
    lacking: str = ""


_CPUS = "--sys-cpu-profiling=on"
_MEMORY = "--sys-hardware-mem=on"
ITEMS = {
    "rts_profiling": Item(
        "--runtime-api=on --task-time=on", "^Ascend Hardware | Runtime@", ("torch", "opencl")
    ),
    "framework_profiling": Item("--ge-api=l0", " (Model|Node)@", ("torch",)),
    "hiai_engine_profiling": Item("--ascendcl=on", " AscendCL@", ("python",)),
    "ai_core_profiling": Item("--ai-core=on", "^AI Core", ("nvml/*",)),
    "ai_cpu_profiling": Item(f"{_CPUS} --aicpu=on", "^AI CPU", (), "AI CPU"),
    "ts_cpu_profiling": Item(_CPUS, "^TS CPU", (), "task scheduler CPU"),
    "ctrl_cpu_profiling": Item(
        _CPUS, "^CPU Usage", ("host/*CPU", "perf/task clock", "perf/cycles", "perf/instructions")
    ),
    "ddr_profiling": Item(_MEMORY, "^(DDR|HBM|NPU MEM)", ("host/*memory",)),
    "llc_profiling": Item(_MEMORY, "^LLC", ("perf/LLC *",)),
    "nic": Item("--sys-io-profiling=on", "^(NIC|RoCE)", ("host/*network *",)),
    "dvpp": Item("--dvpp-profiling=on", "^DVPP", (), "DVPP"),
}
_ON_BY_DEFAULT = ("--ascendcl", "--task-time", "--ai-core")
_FREQUENCIES = {
    "aicore_sampling_interval": ("--aic-freq", 100),
    "cpu_sampling_interval": ("--sys-cpu-freq", 50),
    "ddr_interval": ("--sys-hardware-mem-freq", 100),
}


def _text(written: object) -> str:
    if type(written) not in (str, int) or "\0" in str(written):
        raise ValueError(f"expected text, not {written!r}")
    return str(written)


def _choice(*known: str) -> Callable[[object], str]:
    def read(written: object) -> str:
        if (word := " ".join(_text(written).lower().split())) not in known:
            raise ValueError(f"{written!r} is unknown; {units.suggestion(word, known)}")
        return word

    return read


def _choices(*known: str) -> Callable[[object], list[str]]:
    return lambda written: list(map(_choice(*known), units.words(written)))


def _numbers(pattern: str, example: str) -> Callable[[object], str]:
    def read(written: object) -> str:
        words = units.words(written if isinstance(written, list) else _text(written))
        if not all(re.fullmatch(pattern, word.lower()) for word in words):
            raise ValueError(f"expected a list such as {example}, not {written!r}")
        return ",".join(words)

    return read


def _variables(written: object) -> dict[str, str]:
    pairs = [pair.strip().partition("=") for pair in _text(written).split(";") if pair.strip()]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError(f"expected NAME=VALUE;NAME=VALUE, not {written!r}")
    return {name: value for name, _, value in pairs}


def _hertz(written: object) -> int:
    if not re.fullmatch(r"\s*\d{1,9}(\.\d+)?\s*", str(written)):
        raise ValueError(f"expected a number of milliseconds, not {written!r}")
    return max(1, round(1000 / max(float(str(written)), 1)))


_DEVICES, _EVENTS = _numbers(r"\d{1,4}", "0,1"), _numbers(r"0x[\da-f]{1,8}", "0x8,0x11")
READERS: dict[str, Callable[[object], object]] = {
    **{key: units.switch for key in ITEMS if key.endswith("_profiling")},
    **dict.fromkeys(
        ("app", "app_dir", "app_working_dir", "result_dir", "ddk_dir", "job_id"), _text
    ),
    **{f"{unit}_profiling_events": _EVENTS for unit in ("ai_core", "ai_cpu", "ts_cpu", "ctrl_cpu")},
    **dict.fromkeys(_FREQUENCIES, _hertz),
    "app_parameters": lambda written: shlex.split(_text(written)),
    "app_env": _variables,
    "umode": _choice("mind", "command"),
    "analysis_target": _choice("launch application"),
    "profiling_mode": _choice("online", "offline", "def_mode", "system-wide"),
    "deviceid": _DEVICES,
    "devices": _DEVICES,
    "ai_core_profiling_mode": _choice("task-based", "sample-based"),
    "ddr_profiling_events": _choices("read", "write"),
    "llc_profiling_events": _choice("read", "write", "capacity", "bandwidth"),
    "peripheral_profiling": _choices("nic", "dvpp"),
}


def chosen(profile: Profile) -> dict[str, Item]:
    peripherals = profile.get("peripheral_profiling", ())
    items = {key: item for key, item in ITEMS.items() if profile.get(key) or key in peripherals}
    if ddr := items.get("ddr_profiling"):
        events = profile.get("ddr_profiling_events") or ("read", "write")
        counters = (*ddr.elsewhere, *(f"perf/memory {event}s" for event in events))
        items["ddr_profiling"] = ddr._replace(elsewhere=counters)
    return items


def on_this_machine(profile: Profile) -> tuple[list[str], dict[str, str], dict[str, str]]:
    """The items, options and variables that record it here."""
    items, is_ascend = chosen(profile), bool(shutil.which("msprof"))
    variables = dict(profile.get("app_env", {}))
    if devices := profile.get("deviceid") or profile.get("devices"):
        variables.setdefault(f"{'ASCEND_RT' if is_ascend else 'CUDA'}_VISIBLE_DEVICES", devices)
    if is_ascend and items:
        return ["ascend"], {"ascend.flags": " ".join(_flags(profile, items))}, variables
    sources = [each.partition("/") for item in items.values() for each in item.elsewhere]
    events = ",".join(pattern for name, _, pattern in sources if name == "perf")
    return [name for name, _, _ in sources], {"perf.events": events} if events else {}, variables


def _flags(profile: Profile, items: dict[str, Item]) -> list[str]:
    flags: dict[str, object] = dict.fromkeys(_ON_BY_DEFAULT, "off")
    flags |= (word.partition("=")[::2] for item in items.values() for word in item.flags.split())
    if "ai_core_profiling" in items:
        events = profile.get("ai_core_profiling_events")
        flags["--aic-mode"] = profile.get("ai_core_profiling_mode")
        flags["--aic-metrics"] = events and f"Custom:{events}"
    if "llc_profiling" in items:
        flags["--llc-profiling"] = profile.get("llc_profiling_events", "read")
    for key, (flag, most) in _FREQUENCIES.items():
        flags[flag] = min(profile.get(key, 0), most)
    return [f"{flag}={value}" for flag, value in flags.items() if value]
