"""What a user can ask to see, in plain words, and the metric sets that show it."""

from collections.abc import Collection

from spanloom.model import units

WORDS = {
    "functions": "kernel calls on AI Engine tiles",
    "stalls": "calls, and memory, stream, cascade and lock stalls",
    "dma": "calls, and the tiles' four DMA channels",
    "dma-in": "calls, and the two channels into each tile",
    "dma-out": "calls, and the two channels out of each tile",
    "ports": "transfers through interface tiles",
    "port-stalls": "transfers and stalls of interface tiles",
    "memory-in": "a channel into memory tiles, and its stalls",
    "memory-out": "a channel out of memory tiles, and its stalls",
    "memory-conflicts": "conflicts on banks 0 to 7 of memory tiles",
    "host": "the host program's XRT calls",
    "pl": "when programmable-logic kernels run",
    "pl-data": "those kernels' transfers",
    "pl-stalls": "those kernels' stalls",
    "pl-internals": "those kernels' waveforms, in hardware emulation",
}
DEFAULT = ("stalls", "host")
_MEMORY_SETS = {
    "memory-in": "s2mm_channels_stalls",
    "memory-out": "mm2s_channels_stalls",
    "memory-conflicts": "memory_conflicts1",
}


def read(written: object) -> list[str]:
    words = [word.lower().replace("_", "-") for word in units.words(written)]
    for word in words:
        if word not in WORDS:
            raise ValueError(f"cannot show {word!r}; {units.suggestion(word, WORDS)}")
    return words


def metric_sets(words: Collection[str]) -> dict[str, str]:
    """One for each kind of tile that the words are about."""
    sets = {}
    inward, outward = ("dma" in words or f"dma-{way}" in words for way in ("in", "out"))
    way = "dma" if inward and outward else "s2mm" if inward else "mm2s" if outward else ""
    if "stalls" in words:
        sets["aie"] = f"all_stalls_{way}" if way else "all_stalls"
    elif way:
        sets["aie"] = "all_dma" if way == "dma" else f"{way}_channels"
    elif "functions" in words:
        sets["aie"] = "functions"
    if len(memory := [word for word in _MEMORY_SETS if word in words]) > 1:
        raise ValueError(
            f"a memory tile's eight slots cannot hold {' and '.join(memory)} at once; "
            "give each some tiles with --memory-tiles, or run once for each"
        )
    if memory:
        sets["memory"] = _MEMORY_SETS[memory[0]]
    if "port-stalls" in words or "ports" in words:
        sets["interface"] = "input_output_ports" + "_stalls" * ("port-stalls" in words)
    return sets
