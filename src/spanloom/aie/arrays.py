"""The shapes of AI Engine arrays."""

from typing import NamedTuple


class Array(NamedTuple):
    generation: str
    columns: int
    rows: int  # of AI Engine tiles
    memory_rows: int

    def rows_of(self, tile_kind: str) -> int:
        return {"aie": self.rows, "memory": self.memory_rows, "interface": 1}[tile_kind]


# The largest of each generation, which is the one on its evaluation board.
_LARGEST = {
    "vck190": Array("aie", 50, 8, 0),
    "vek280": Array("aie-ml", 38, 8, 2),
    "vek385": Array("aie-ml-v2", 36, 4, 2),
}
DEVICES = _LARGEST | {array.generation: array for array in _LARGEST.values()}


def array_of(device: str) -> Array:
    """By the name of a board or a generation, or `ValueError`."""
    name = "-".join(device.lower().replace("_", " ").split())
    if name not in DEVICES:
        raise ValueError(f"{device!r} is not one of {', '.join(DEVICES)}")
    return DEVICES[name]
