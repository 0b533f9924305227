"""From what a user wants to see to `xrt.ini`'s settings, refusing what does not combine."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spanloom.aie import buffers, metrics, selections, values, wishes
from spanloom.aie.arrays import Array
from spanloom.aie.keys import DEBUG, EMULATION, TRACE
from spanloom.aie.selections import Entry

_TILE_OPTIONS = {"aie": "--tiles", "memory": "--memory-tiles", "interface": "--interface-tiles"}
_MONITORS = {
    "data": ("pl-data", "KERNEL:CU:PORT"),
    "stall": ("pl-stalls", "KERNEL:CU"),
    "exec": ("pl", "KERNEL:CU"),
}
_TRACE_MEMORY = re.compile(r"FIFO:\d+[KkMm]?|(?!FIFO)[A-Za-z]\w*(?:\[\d+])?(?::SLR\d+)?", re.ASCII)
_ENGINE_OPTIONS = (
    "port",
    "streams",
    "hsdp",
    "buffer_size",
    "reuse_buffer",
    "periodic_offload",
    "offload_interval_us",
    "start",
    "event_rate",
)


@dataclass(frozen=True)
class Request:
    """The options of `spanloom aie plan`. None leaves the choice to the plan."""

    array: Array
    see: Sequence[str] = ()
    tiles: Sequence[str] = ()
    memory_tiles: Sequence[str] = ()
    interface_tiles: Sequence[str] = ()
    port: str | None = None
    streams: int | None = None
    hsdp: bool | None = None
    buffer_size: int | None = None
    reuse_buffer: bool | None = None
    periodic_offload: bool | None = None
    offload_interval_us: int | None = None
    start: str | None = None
    event_rate: float | None = None
    profile_data: Sequence[str] = ()
    profile_stall: Sequence[str] = ()
    profile_exec: Sequence[str] = ()
    trace_memory: str | None = None
    trace_buffer_size: int | None = None
    continuous: bool | None = None


class Plan:
    """Raises `ValueError`, with a message for the user, for a request that cannot work."""

    def __init__(self, request: Request) -> None:
        self.request, self.array = request, request.array
        has_tiles = request.tiles or request.memory_tiles or request.interface_tiles
        self.words = request.see or (() if has_tiles else wishes.DEFAULT)
        self.entries = list(self._entries())
        self.tiles = selections.placed(self.entries, self.array)
        losers = Counter(loser for loser, _ in selections.overridden(self.entries))
        self.named = [entry for entry in Counter(self.entries) - losers if entry.is_named]
        self.monitors = list(self._monitors())
        self.port = request.port or ("plio" if request.hsdp or request.reuse_buffer else "gmio")
        self.streams = request.streams or 4
        self.buffer_bytes = request.buffer_size or self.streams * (8 << 20)
        self.stream_bytes = buffers.stream_bytes(self.buffer_bytes, self.streams)
        self.event_rate = request.event_rate or 1e6
        self._refuse_conflicts()
        self.settings = {
            (section, key): value
            for section, settings in (
                (DEBUG, self._debug_settings()),
                (TRACE, self._engine_settings() if self.entries else {}),
                (EMULATION, {"debug_mode": "batch"} if "pl-internals" in self.words else {}),
            )
            for key, value in settings.items()
        }

    @property
    def events_held(self) -> int:
        return buffers.events_in(self.stream_bytes) * self.streams

    @property
    def lasts_ns(self) -> int:
        """If the streams share the events evenly."""
        return round(self.events_held / self.event_rate * 1e9)

    def metric_sets(self) -> list[tuple[str, str]]:
        """Those in use, each with its kind of tile."""
        winners = {*self.tiles.values(), *self.named}
        return list(
            dict.fromkeys(
                (entry.tile_kind, entry.metric_set)
                for entry in self.entries
                if entry in winners and entry.metric_set != selections.OFF
            )
        )

    def notes(self) -> Iterator[str]:
        used = [name for _, name in self.metric_sets()]
        if "all_stalls_dma" in used:
            yield (
                "all_stalls_dma has one slot for all stalls, so it does not tell their causes "
                "apart. all_stalls_s2mm and all_stalls_mm2s do."
            )
        if self.array.generation == "aie" and {"all_stalls_s2mm", "all_stalls_mm2s"} & set(used):
            yield "On this generation, a set with stalls and two channels omits cascade stalls."
        if "execution" in used:
            yield "The format of the set execution is not published, so spanloom cannot decode it."
        if len({entry.metric_set for entry in self.entries if entry.tile_kind == "interface"}) > 1:
            yield (
                "An input or output set takes only the interface tiles that have such ports, so "
                "a weaker entry may hold where the grid shows a stronger one."
            )
        if details := [name for name in used if name.endswith("_details")]:
            yield f"XRT applies {' and '.join(details)} only to the design's GMIO ports."
        if self.request.hsdp:
            yield (
                "HSDP needs a SmartLynq+ module, and a host program that drives the graph through "
                "XRT. The trace then goes to the module's memory, which holds more than the buffer."
            )
        if "pl-internals" in self.words:
            yield "debug_mode acts only in hardware emulation: build with -t hw_emu."

    def _entries(self) -> Iterator[Entry]:
        request, wished = self.request, wishes.metric_sets(self.words)
        chosen = (request.tiles, request.memory_tiles, request.interface_tiles)
        for kind, texts in zip(metrics.MODULES, chosen, strict=True):
            if (texts or kind in wished) and not self.array.rows_of(kind):
                raise ValueError(
                    f"generation {self.array.generation} has no memory tiles; "
                    "for a later one, name the board with --device"
                )
            try:
                written = selections.split("".join(";".join(texts).split()))
                entries = [selections.understand(kind, each, self.array) for each in written]
            except ValueError as error:
                raise ValueError(f"{_TILE_OPTIONS[kind]}: {error}") from None
            if texts and not entries:
                raise ValueError(f"{_TILE_OPTIONS[kind]}: the selection is empty")
            if kind in wished:  # as weak as need be for the user's own entries to win
                names = ("all", "all") if any(entry.names for entry in entries) else ()
                yield Entry(kind, wished[kind], names)
            yield from entries

    def _monitors(self) -> Iterator[tuple[str, str]]:
        chosen = (self.request.profile_data, self.request.profile_stall, self.request.profile_exec)
        for (monitor, (word, form)), targets in zip(_MONITORS.items(), chosen, strict=True):
            if not targets and word in self.words:
                yield monitor, re.sub(r"\w+", "all", form)
            pattern = re.sub(r"\w+", r"[\\w.-]+", form) + "(?::counters|:all)?"
            for target in targets:
                if not re.fullmatch(pattern, target, re.ASCII):
                    raise ValueError(
                        f"--profile-{monitor} takes {form}[:counters], where any name may be all, "
                        f"not {target!r}"
                    )
                yield monitor, target

    def _traced_monitors(self) -> set[str]:
        return {monitor for monitor, target in self.monitors if not target.endswith(":counters")}

    def _refuse_conflicts(self) -> None:
        request = self.request
        if not self.entries:
            self._refuse(_ENGINE_OPTIONS, "AI Engine trace; add --tiles, or --see stalls")
        elif not self.metric_sets():
            raise ValueError("every selected tile is off, so nothing would be traced")
        if not self._traced_monitors():
            needs = "a trace of programmable logic; add --see pl, or a --profile option"
            self._refuse(("trace_buffer_size", "continuous"), needs)
            if self.port != "plio":
                self._refuse(("trace_memory",), needs)
        if request.hsdp and self.port == "gmio":
            raise ValueError("--hsdp needs --port plio: GMIO cannot reach the debug port")
        if request.reuse_buffer and self.port == "gmio":
            raise ValueError("--reuse-buffer needs --port plio: XRT turns it off on GMIO")
        if request.periodic_offload is False:
            needs = "periodic offload; leave out --no-periodic-offload"
            self._refuse(("reuse_buffer", "offload_interval_us"), needs)
        if not self.stream_bytes:
            raise ValueError(
                f"{self.streams} streams need a --buffer-size of {4 * self.streams}K or more"
            )
        if request.trace_memory is not None and not _TRACE_MEMORY.fullmatch(request.trace_memory):
            raise ValueError(
                "--trace-memory takes FIFO:SIZE, or a bank such as DDR[1] or DDR[1]:SLR0, "
                f"not {request.trace_memory!r}"
            )
        if (request.trace_memory or "").startswith("FIFO"):
            self._refuse(("trace_buffer_size",), "a memory bank; a FIFO's size is set by linking")

    def _refuse(self, options: Sequence[str], needs: str) -> None:
        for option in options:
            if getattr(self.request, option):
                raise ValueError(f"--{option.replace('_', '-')} needs {needs}")

    def _debug_settings(self) -> dict[str, str]:
        settings = {}
        if self.entries:
            settings["aie_trace"] = "true"
        if "host" in self.words:
            settings["native_xrt_trace"] = "true"
        if self.monitors:
            settings["device_counters"] = "true"
        if traced := self._traced_monitors():
            settings["device_trace"] = "fine"
            if "stall" in traced:
                settings["stall_trace"] = "all"
            if self.request.trace_buffer_size:
                settings["trace_buffer_size"] = values.size_text(self.request.trace_buffer_size)
            settings["continuous_trace"] = _unless_off(self.request.continuous)
        return settings

    def _engine_settings(self) -> dict[str, str]:
        request = self.request
        settings = {
            key: "; ".join(written)
            for key in selections.KEYS
            if (written := [str(entry) for entry in self.entries if entry.key == key])
        }
        settings["buffer_size"] = values.size_text(self.buffer_bytes)
        settings["periodic_offload"] = _unless_off(request.periodic_offload)
        if request.periodic_offload is not False:
            settings["buffer_offload_interval_us"] = str(request.offload_interval_us or 100)
        if request.reuse_buffer:
            settings["reuse_buffer"] = "true"
        return settings | ({} if request.start is None else _start_settings(request.start))


def _unless_off(switch: bool | None) -> str:
    return "false" if switch is False else "true"


def _start_settings(start: str) -> dict[str, str]:
    if found := re.fullmatch(r"iteration:([1-9][0-9]{0,8})", start):
        return {"start_type": "iteration", "start_iteration": found[1]}
    if start == "kernel_event0":
        return {"start_type": start}
    try:
        return {"start_type": "time", "start_time": "".join(values.start_time(start, "").split())}
    except values.Misread:
        raise ValueError(
            f"--start takes cycles, a time such as 2ms, iteration:N or kernel_event0, not {start!r}"
        ) from None
