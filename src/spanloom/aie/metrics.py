"""XRT's metric sets, and the events that each puts in a trace unit's eight slots."""

from functools import cache

from spanloom.model.units import suggestion

GENERATIONS = ("aie", "aie-ml", "aie-ml-v2")
SLOTS = 8
# The trace units of each kind of tile.
MODULES = {"aie": ("core", "memory"), "memory": ("memory_tile",), "interface": ("interface",)}
TILE_NAMES = {"aie": "AI Engine tiles", "memory": "memory tiles", "interface": "interface tiles"}

_CALLS = ["INSTR_CALL", "INSTR_RETURN"]
_STALLS = ["MEMORY_STALL", "STREAM_STALL", "CASCADE_STALL", "LOCK_STALL"]
_EDGES = ["EDGE_DETECTION_EVENT_0", "EDGE_DETECTION_EVENT_1"]
_BANKS = [f"CONFLICT_DM_BANK_{bank}" for bank in range(16)]
_TASKS = ["START_TASK", "FINISHED_BD", "FINISHED_TASK"]
_FIRST_GENERATION_DMA = ["START_BD", "FINISHED_BD", "STALLED_LOCK_ACQUIRE"]
_WAITS = {
    "S2MM": ["STALLED_LOCK", "STREAM_STARVATION", "MEMORY_BACKPRESSURE"],
    "MM2S": ["STALLED_LOCK", "STREAM_BACKPRESSURE", "MEMORY_STARVATION"],
}
_MICROCONTROLLER = ["uc_dma", "uc_dma_dm2mm", "uc_dma_mm2dm", "uc_axis", "uc_program_flow"]

# Other names that XRT accepts: parts to replace, in order.
_ALIASES = {
    "aie": {},
    "memory": {"input_": "s2mm_", "output_": "mm2s_"},
    "interface": {"mm2s_": "input_", "s2mm_": "output_"},
}
# Names from AMD's manual or from releases up to 2023.2, which XRT does not accept.
_SPELLINGS = {
    "aie": {f"{way}_channels_stall": f"{way}_channels_stalls" for way in ("s2mm", "mm2s")}
    | {f"functions_{name}": name for name in ("partial_stalls", "all_stalls")},
    "memory": {},
    "interface": {
        f"{way}_port{ending}": f"{way}_ports{ending}"
        for way in ("input", "output")
        for ending in ("", "_stalls", "_details")
    },
}


def sets_of(generation: str, tile_kind: str) -> list[str]:
    """XRT's own names. It falls back on the first."""
    return list(_sets(generation, tile_kind))


def ways_of(tile_kind: str) -> tuple[str, str]:
    """The names of a port into the stream switch, and of one out of it."""
    return ("input", "output") if tile_kind == "interface" else ("MM2S", "S2MM")


def unaliased(tile_kind: str, metric_set: str) -> str:
    """The name that XRT takes `metric_set` for."""
    for alias, name in _ALIASES[tile_kind].items():
        metric_set = metric_set.replace(alias, name)
    return metric_set


def set_named(generation: str, tile_kind: str, written: str) -> str:
    """XRT's name for a set under any of its spellings, or `ValueError`."""
    name = unaliased(tile_kind, written.strip().lower())
    name = _SPELLINGS[tile_kind].get(name, name)
    if name in (known := _sets(generation, tile_kind)):
        return name
    tiles = TILE_NAMES[tile_kind]
    if not known:
        raise ValueError(f"generation {generation} has no {tiles}")
    if later := [each for each in GENERATIONS if name in _sets(each, tile_kind)]:
        raise ValueError(f"{name} needs generation {' or '.join(later)}, not {generation}")
    if kinds := [kind for kind in MODULES if name in _sets(generation, kind)]:
        choices = ", ".join(known)
        raise ValueError(f"{name} is for {TILE_NAMES[kinds[0]]}; {tiles} have {choices}")
    raise ValueError(f"{written!r} is not a metric set of {tiles}; {suggestion(name, known)}")


def slots_of(generation: str, tile_kind: str, module: str, metric_set: str) -> tuple[str, ...]:
    """Eight event names, with "" for a slot that is unused or not known."""
    name = set_named(generation, tile_kind, metric_set)
    if module not in MODULES[tile_kind]:
        units = " and ".join(MODULES[tile_kind])
        raise ValueError(f"{TILE_NAMES[tile_kind]} trace through {units}, not {module}")
    events = _sets(generation, tile_kind)[name]
    if events and tile_kind == "aie":
        events = _CALLS if module == "core" else events
        if generation == "aie":  # a heartbeat takes the slot after the set's, or the last one
            events = [*events[: SLOTS - 1], "PERF_CNT_0"]
    return (*events, *[""] * (SLOTS - len(events)))


def event_name(generation: str, event_module: str, number: int) -> str | None:
    """Only the events of the metric sets, and their siblings on other channels, are known."""
    return _numbers(generation, event_module).get(number)


@cache
def _sets(generation: str, tile_kind: str) -> dict[str, list[str]]:
    if generation not in GENERATIONS:
        raise ValueError(f"unknown generation {generation!r}; choose from {', '.join(GENERATIONS)}")
    if tile_kind not in MODULES:
        raise ValueError(f"{tile_kind!r} is not a kind of tile; {suggestion(tile_kind, MODULES)}")
    tables = {"aie": _engine_sets, "memory": _memory_sets, "interface": _interface_sets}
    return tables[tile_kind](generation)


def _engine_sets(generation: str) -> dict[str, list[str]]:
    """As the memory module traces them: the core's own unit has only calls and returns."""
    memory, stream, cascade, lock = _STALLS
    stalls_and_ports = [*_CALLS, memory, stream, lock, *_ports(2), cascade]
    sets = {
        "functions": _CALLS,
        "partial_stalls": [*_CALLS, stream, cascade, lock],
        "all_stalls": [*_CALLS, *_STALLS],
        "all_dma": [*_CALLS, *_ports(4)],
        "all_stalls_dma": [*_CALLS, "GROUP_STALL", *_ports(4)],
        "all_stalls_s2mm": stalls_and_ports,
        "all_stalls_mm2s": stalls_and_ports,
        "s2mm_channels": [*_CALLS, *_stalling_ports(2)],
        "mm2s_channels": [*_CALLS, *_stalling_ports(2)],
    }
    if generation != "aie":
        sets |= {f"{way.lower()}_channels_stalls": _channel_stalls(way, "0") for way in _WAITS}
    return sets | {"execution": []}


def _memory_sets(generation: str) -> dict[str, list[str]]:
    if generation == "aie":
        return {}
    sets = {}
    for way in _WAITS:
        tasks = [f"DMA_{way}_SEL{channel}_{event}" for event in _TASKS for channel in (0, 1)]
        sets[f"{way.lower()}_channels"] = tasks
        sets[f"{way.lower()}_channels_stalls"] = _channel_stalls(way, "SEL0")
    return sets | {"memory_conflicts1": _BANKS[:SLOTS], "memory_conflicts2": _BANKS[SLOTS:]}


def _interface_sets(generation: str) -> dict[str, list[str]]:
    sets = {}
    for side, way in (("input", "MM2S"), ("output", "S2MM")):
        if generation == "aie":
            details = [f"DMA_{way}_{n}_{event}" for n in (0, 1) for event in _FIRST_GENERATION_DMA]
        else:
            details = [f"{_shim_dma(generation)}_{way}_0_{e}" for e in _TASKS + _WAITS[way]]
        sets[f"{side}_ports"] = _ports(4)
        sets[f"{side}_ports_stalls"] = _stalling_ports(2)
        sets[f"{side}_ports_details"] = details
    sets |= {"input_output_ports": _ports(4), "input_output_ports_stalls": _stalling_ports(4)}
    return sets | {name: [] for name in _MICROCONTROLLER if generation == "aie-ml-v2"}


def _ports(count: int) -> list[str]:
    return [f"PORT_RUNNING_{port}" for port in range(count)]


def _stalling_ports(count: int) -> list[str]:
    return [f"PORT_{state}_{port}" for port in range(count) for state in ("RUNNING", "STALLED")]


def _channel_stalls(way: str, channel: str) -> list[str]:
    """One kind of wait is traced by its two edges."""
    events = [f"DMA_{way}_{channel}_{event}" for event in _TASKS + _WAITS[way]]
    by_edges = len(_TASKS) + (way == "S2MM")
    return [*events[:by_edges], *_EDGES, *events[by_edges + 1 :]]


def _shim_dma(generation: str) -> str:
    return "NOC0_DMA" if generation == "aie-ml-v2" else "DMA"


@cache
def _numbers(generation: str, event_module: str) -> dict[int, str]:
    is_first = generation == "aie"
    if event_module == "core":
        runs = {5: ["PERF_CNT_0"], 22: ["GROUP_STALL", *_STALLS], 35: _CALLS} | _port_runs(75)
    elif event_module == "memory":
        runs = {5: ["PERF_CNT_0"]} | ({} if is_first else {11: _EDGES, 19: _dma_run("DMA")})
    elif event_module == "memory_tile" and not is_first:
        runs = {13: _EDGES, 21: _dma_run("DMA", "SEL"), 112: _BANKS}
    elif event_module == "interface" and is_first:
        start, finished, stalled = (_on_channels("DMA", "", e, e) for e in _FIRST_GENERATION_DMA)
        runs = {12: start + finished, 24: stalled} | _port_runs(75)
    elif event_module == "interface":
        ports = _port_runs(78 if generation == "aie-ml" else 134)
        runs = {14: _dma_run(_shim_dma(generation))} | ports
    else:
        runs = {}
    return {first + at: name for first, run in runs.items() for at, name in enumerate(run)}


def _port_runs(first: int) -> dict[int, list[str]]:
    """Each port has four events, of which two are traced."""
    return {first + 4 * n: [f"PORT_RUNNING_{n}", f"PORT_STALLED_{n}"] for n in range(4)}


def _dma_run(unit: str, selector: str = "") -> list[str]:
    pairs = zip(_TASKS + _WAITS["S2MM"], _TASKS + _WAITS["MM2S"], strict=True)
    return [name for pair in pairs for name in _on_channels(unit, selector, *pair)]


def _on_channels(unit: str, selector: str, inward: str, outward: str) -> list[str]:
    ways = (("S2MM", inward), ("MM2S", outward))
    return [f"{unit}_{way}_{selector}{n}_{event}" for way, event in ways for n in (0, 1)]
