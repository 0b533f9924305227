"""Tell raw words from other files, and find what describes them."""

import json
import re
from pathlib import Path

CONFIG, TIMESTAMPS = "aie_event_runtime_config", "aie_event_timestamps"
# mlir-aie's names have the absolute row. Vitis's count rows from the first of AI Engine tiles.
_PROGRAMS = (
    "*core_*_*.elf",
    "*.prj/*core_*_*.elf",
    "aie/*_*/Release/*_*",
    "Work/aie/*_*/Release/*_*",
)
PROGRAM = re.compile(r"(?:.*(core)_)?(\d{1,3})_(\d{1,2})(?(1)\.elf)")
_PADDING = re.compile(rb"(?:(?:00000000|0x0)\r?\n){8,}+[0x\r]{0,9}")


def form_of(head: bytes) -> str | None:
    """`text` or `binary`, if most of a file's first words lie in packets."""
    if head.lstrip()[:1] in (b"{", b"["):
        return None
    from spanloom.formats.aie._packets import Packets

    text, binary = Packets(), Packets()
    text.add_text(head.decode(json.detect_encoding(head), "replace").encode())
    binary.add_binary(head)
    for form, packets in (("text", text), ("binary", binary)):
        packets.has_ended = True
        if 16 * packets.count_telling() > packets.dropped + 8 * packets.packets:
            return form
    return None


def is_words(head: bytes) -> bool:
    return form_of(head) is not None or bool(_PADDING.fullmatch(head))


def programs_in(folder: Path) -> list[Path]:
    found = (path for pattern in _PROGRAMS for path in sorted(folder.glob(pattern)))
    return [path for path in found if PROGRAM.fullmatch(path.name) and path.is_file()]


def companions(path: Path) -> list[Path]:
    """The files beside one of raw words that say what they mean."""
    patterns = f"{CONFIG}*.json", f"{TIMESTAMPS}*.bin"
    beside = [each for pattern in patterns for each in sorted(path.parent.glob(pattern))]
    return [*filter(Path.is_file, beside), *programs_in(path.parent)]
