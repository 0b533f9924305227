"""What a unit's slots mean together: the lanes that they fill, and the pulses that pair."""

import re
from typing import NamedTuple

from spanloom.formats.aie import _frames
from spanloom.formats.aie.config import Slots


class Lane(NamedTuple):
    track: str
    name: str
    category: str


class Meaning:
    def __init__(self, slots: Slots) -> None:
        self.events = [event or f"slot{slot}" for slot, event in enumerate(slots.events)]
        self.lanes = {
            slot: Lane(event + _port(event, slots.ports), event, "aie_event")
            for slot, event in enumerate(self.events)
        }
        self.lanes[_frames.WINDOW] = Lane("traced", "traced", "aie_window")
        self.lanes[_frames.FUNCTIONS] = Lane("functions", "function", "aie_function")
        self.pairs: list[tuple[int, int]] = []
        self._pair("INSTR_EVENT_0", "INSTR_EVENT_1", "kernel", "aie_kernel")
        for event in self.events:
            if not (found := re.fullmatch(r"(.*DMA_.*)_START_(TASK|BD)", event.upper())):
                continue
            channel, work = found.groups()
            self._pair(found[0], f"{channel}_FINISHED_{work}", f"{channel}_{work}", "aie_transfer")
            # XRT traces one of a channel's waits by its two edges.
            wait = "STREAM_STARVATION" if "S2MM" in channel else "STALLED_LOCK"
            edges = "EDGE_DETECTION_EVENT_0", "EDGE_DETECTION_EVENT_1"
            self._pair(*edges, f"{channel}_{wait}", "aie_wait")

    def mask(self, event: str) -> int:
        """That of the first slot that holds it, or 0."""
        return next((1 << n for n, each in enumerate(self.events) if each.upper() == event), 0)

    def _pair(self, beginner: str, ender: str, name: str, category: str) -> None:
        if all(pair := (self.mask(beginner), self.mask(ender))) and pair not in self.pairs:
            self.lanes[_frames.PAIRS + len(self.pairs)] = Lane(name, name, category)
            self.pairs.append(pair)


def _port(event: str, ports: tuple[str, ...]) -> str:
    found = re.fullmatch(r"PORT_[A-Z]+_([0-7])", event.upper())
    port = found and "".join(ports[int(found[1]) :][:1])
    return f" ({port})" if port else ""
