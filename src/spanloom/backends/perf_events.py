"""Linux's `perf_event_open`, and the events that sysfs describes."""

import ctypes
import errno
import os
import platform
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HARDWARE, SOFTWARE, CACHE = 0, 1, 3
DISABLED, INHERIT, USER_ONLY, ENABLE_ON_EXEC = 1 << 0, 1 << 1, 1 << 5 | 1 << 6, 1 << 12
DEVICES = Path("/sys/bus/event_source/devices")
_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319, "armv7l": 364}
_ATTRIBUTES = struct.Struct("IIQQQQQIIQQ")
_WITH_TIMES, _CLOSE_ON_EXEC = 3, 8
# Each kind of memory controller, its events for reads and writes, and the bytes in one of them.
_CONTROLLERS = (
    (r"uncore_imc(_\d+)?", "cas_count_read", "cas_count_write", 64),
    (r"uncore_imc(_free_running_\d+)?", "data_reads?", "data_writes?", 64),
    (r"hisi_sccl\d+_ddrc\d+", "flux_rd", "flux_wr", 32),
)


class Event(NamedTuple):
    type: int
    config: int
    config1: int = 0
    config2: int = 0


def open_event(event: Event, flags: int, *, pid: int = -1, cpu: int = -1) -> int:
    if platform.machine() not in _SYSTEM_CALLS:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    fields = event.config, 0, 0, _WITH_TIMES, flags, 0, 0, event.config1, event.config2
    attributes = ctypes.create_string_buffer(
        _ATTRIBUTES.pack(event.type, _ATTRIBUTES.size, *fields)
    )
    numbers = map(ctypes.c_long, (pid, cpu, -1, _CLOSE_ON_EXEC))
    call = ctypes.CDLL(None, use_errno=True).syscall
    if (descriptor := call(_SYSTEM_CALLS[platform.machine()], attributes, *numbers)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int(descriptor)


def read_count(descriptor: int) -> tuple[int, int, int]:
    """The count, and how long the event was enabled and how long it had the hardware."""
    count, enabled_ns, running_ns = struct.unpack("QQQ", os.read(descriptor, 24))
    return count, enabled_ns, running_ns


def memory_events(is_write: bool, devices: Path = DEVICES) -> Iterator[tuple[Event, int, float]]:
    """For each memory controller: its event, the CPU to ask, and the bytes in a count."""
    for path in sorted(devices.glob("*/events/*")):
        unit = path.parent.parent
        for units, reads, writes, size in _CONTROLLERS:
            if re.fullmatch(units, unit.name) and re.fullmatch(
                (reads, writes)[is_write], path.name
            ):
                scale = path.with_name(f"{path.name}.scale")  # to MiB
                each = float(scale.read_text()) * (1 << 20) if scale.exists() else size
                for cpu in _numbers((unit / "cpumask").read_text()):
                    yield _described(unit, path.read_text()), cpu, each


def _described(unit: Path, terms: str) -> Event:
    """From terms such as `event=0x04,umask=0x03`, whose bits `format/` places."""
    configs = {"config": 0, "config1": 0, "config2": 0}
    for name, _, written in (term.partition("=") for term in terms.strip().split(",")):
        place = f"{name}:0-63" if name in configs else (unit / "format" / name).read_text()
        config, _, bits = place.partition(":")
        for index, bit in enumerate(_numbers(bits)):
            configs[config] |= (int(written or "1", 0) >> index & 1) << bit
    return Event(int((unit / "type").read_text()), **configs)


def _numbers(ranges: str) -> Iterator[int]:
    for first, _, last in (each.partition("-") for each in ranges.strip().split(",")):
        yield from range(int(first), int(last or first) + 1)
