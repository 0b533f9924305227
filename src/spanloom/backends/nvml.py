"""The `nvml` item."""

import itertools
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import pynvml

from spanloom.backends import Backend, Profiling, Unavailable


class Series(NamedTuple):
    name: str
    unit: str
    description: str
    pick: Callable[[Any], float] = float


def _throttled(name: str, bits: int, description: str) -> Series:
    return Series(f"throttled by {name}", "", f"1 while {description}", lambda r: bool(r & bits))


def _memory(device: object) -> Any:
    return pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)


# Each query of a device, and the series in its answer.
_QUERIES: dict[Callable[[Any], Any], list[Series]] = {
    pynvml.nvmlDeviceGetUtilizationRates: [
        Series("use", "%", "share of time in which any kernel ran", attrgetter("gpu")),
        Series("memory busy", "%", "share of time in which memory was used", attrgetter("memory")),
    ],
    _memory: [Series("memory", "B", "allocated, by all programs", attrgetter("used"))],
    pynvml.nvmlDeviceGetPowerUsage: [
        Series("power", "W", "on recent GPUs, a mean over a second", lambda mw: mw / 1000)
    ],
    partial(pynvml.nvmlDeviceGetClockInfo, type=pynvml.NVML_CLOCK_SM): [
        Series("SM clock", "MHz", "of the multiprocessors")
    ],
    partial(pynvml.nvmlDeviceGetClockInfo, type=pynvml.NVML_CLOCK_MEM): [
        Series("memory clock", "MHz", "of the device's memory")
    ],
    partial(pynvml.nvmlDeviceGetTemperature, sensor=pynvml.NVML_TEMPERATURE_GPU): [
        Series("temperature", "C", "of the die")
    ],
    pynvml.nvmlDeviceGetCurrentClocksThrottleReasons: [
        _throttled("power", 0x4 | 0x80, "a power cap or brake lowers the clocks"),
        _throttled("heat", 0x20 | 0x40, "the temperature lowers the clocks"),
        _throttled("hardware", 0x8, "the hardware slows itself, for heat or power"),
        _throttled("settings", 0x2 | 0x10 | 0x100, "a clock setting or sync boost limits them"),
    ],
}


class Nvml(Backend):
    """NVIDIA GPUs' use, memory, power, clocks and throttle reasons"""

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise Unavailable(f"no NVIDIA driver answers ({error})") from error
        if not count:
            raise Unavailable("NVIDIA's driver finds no GPU")
        self._ids = itertools.count()
        self._readers: list[tuple[str, Callable[[], Any], dict[int, Series]]] = []
        for index in range(count):
            try:
                self._register(index)
            except pynvml.NVMLError as error:
                profiling.notice(f"GPU {index}: {error}")

    def sample(self) -> None:
        for reader in list(self._readers):
            device, ask, series = reader
            try:
                answer = ask()
            except pynvml.NVMLError as error:
                self._readers.remove(reader)
                self._tell_missing(device, list(series.values()), error)
            else:
                self.profiling.report_counters({key: s.pick(answer) for key, s in series.items()})

    def _register(self, index: int) -> None:
        profiling, handle = self.profiling, pynvml.nvmlDeviceGetHandleByIndex(index)
        device = profiling.register_device(f"GPU {index}")
        # CUDA may number the devices differently, so say which this is.
        model = f"{pynvml.nvmlDeviceGetName(handle)}, {pynvml.nvmlDeviceGetUUID(handle)}"
        category = profiling.register_category(model)
        for query, offered in _QUERIES.items():
            try:
                query(handle)
            except pynvml.NVMLError as error:
                self._tell_missing(device, offered, error)
                continue
            series = {next(self._ids): each for each in offered}
            for key, (name, unit, description, _) in series.items():
                profiling.register_counter(
                    key, category, name, unit=unit, description=description, device=device
                )
            if any(profiling.counter_status(key).is_enabled for key in series):
                self._readers.append((device, partial(query, handle), series))

    def _tell_missing(self, device: str, series: list[Series], error: Exception) -> None:
        self.profiling.notice(f"{device} {', '.join(each.name for each in series)}: {error}")
