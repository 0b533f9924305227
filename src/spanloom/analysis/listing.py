"""The analyses that users can ask for. It is light, so that `--help` can list them."""

from typing import Any

TITLES = {
    "findings": "Findings",
    "breakdown": "Device time",
    "steps": "Steps",
    "idle": "Idle time by cause",
    "stream_idle": "Idle time by stream",
    "kernels": "Kernels",
    "operators": "Device time by operator",
    "modules": "Device time by module",
    "user_spans": "Device time by user span",
    "shapes": "Operators by input shape",
    "kernel_shapes": "Kernels by input shape",
    "host": "Host time",
    "inferences": "Inference latency",
    "layers": "Layers",
    "backends": "Backends",
    "workload_gaps": "Time between workloads",
    "tiles": "AI Engine tiles",
    "kernel_calls": "Kernel calls in tiles",
    "tile_traffic": "Ports and DMA channels",
    "launches": "Launches",
    "queues": "Queue depth",
    "copies": "Copies",
    "collectives": "Collectives by size",
    "stragglers": "Stragglers by step",
    "late_collectives": "Stragglers by collective",
    "memory": "Memory",
    "memory_over_time": "Memory over time",
    "critical_path": "Critical path",
    "critical_pieces": "Critical path, piece by piece",
    "op_statistic": "Ascend operator statistics",
    "step_trace_time": "Ascend step trace",
    "remarks": "Remarks",
}
RANKED_BY = {
    "kernels": "total_ns",
    "operators": "device_ns",
    "modules": "device_ns",
    "user_spans": "device_ns",
    "shapes": "device_ns",
    "kernel_shapes": "total_ns",
    "host": "self_ns",
    "layers": "total_ns",
    "workload_gaps": "total_ns",
    "kernel_calls": "total_ns",
    "tile_traffic": "active_ns",
    "copies": "total_ns",
    "memory": "peak_bytes",
}
DIFF_TITLES = {
    "overall": "Overall",
    "names": "By name",
    "steps": "By step",
    "step_names": "By name in each step",
    "counts": "Counts by name",
}
# The names that two runs get as hosts, when they are shown one above the other.
COMPARED = ("A: before", "B: after")
# Long, or the same as another in other words. Screens show these only on request.
DETAILED = (
    "kernel_shapes",
    "memory_over_time",
    "critical_pieces",
    "op_statistic",
    "step_trace_time",
)
_PLACES = (
    "span_id",
    "track_id",
    "start_ns",
    "peak_at_ns",
    "is_waiting",
    "column",
    "row",
    "has_core",
)


def worth_showing(rows: list[dict[str, Any]]) -> list[str]:
    """The columns that say something to a reader: not ids, and not those that are all empty."""
    return [
        key
        for key in rows[0]
        if key not in _PLACES
        and any(row[key] is not None and row[key] is not False for row in rows)
    ]


def heading(key: str) -> str:
    plain = key.removeprefix("is_").removesuffix("_ns").replace("gb_per_s", "GB/s")
    return plain.replace("_", " ")


def arrays_of(tiles: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """The rows of `tiles` for each heat map, by its title."""
    arrays: dict[str, list[dict[str, Any]]] = {}
    for tile in tiles:
        device = tile["tile"].rpartition(":")[0]
        rank = "" if tile["rank"] is None else f", rank {tile['rank']}"
        title = f"How busy each tile is{rank}{device and f', device {device}'}"
        arrays.setdefault(title, []).append(tile)
    return arrays


def once_each(analysis: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a screen: a ranking's names, each on the rank where it is greatest."""
    if analysis not in RANKED_BY:
        return rows
    firsts: dict[object, dict[str, Any]] = {}
    for row in rows:
        texts = (value for key, value in row.items() if isinstance(value, str) and key != "device")
        firsts.setdefault(tuple(texts), row)
    return list(firsts.values())
