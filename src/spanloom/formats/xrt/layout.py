"""What a VTF file says before its events: its header, its rows and its strings."""

import json
import re
from itertools import pairwise

from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt._events import Meaning

_SECTION = r"^{},*[ \t]*\n"
_ENTRY = re.compile(r"^(\d{1,18}),", re.MULTILINE)
_SEPARATOR = re.compile(r",(?![^(]*\))")  # a port's name lists its arguments in brackets
_QUOTED = re.compile(r'(?<![^,])"((?:[^",]|"")*)"(?![^,])')
_TYPE = re.compile(r"[A-Z][A-Z0-9_]*")
_MOST_ROWS = 1 << 16
# The fields after a type. `$` marks the id of a string, and `#` a number.
_TRANSFER = ("#bytes", "address", "$bank", "thread")
_FIELDS = {
    "API_CALL": ("$name",),
    "OPENCL_API_CALL": ("$name",),
    "USER_RANGE": ("$name", "$tooltip"),
    "USER_MARKER": ("$name",),
    "READ_BUFFER": _TRANSFER,
    "WRITE_BUFFER": _TRANSFER,
    "READ_BUFFER_P2P": _TRANSFER,
    "WRITE_BUFFER_P2P": _TRANSFER,
    "COPY_BUFFER": ("#bytes",),
    "COPY_BUFFER_P2P": ("#bytes",),
    "KERNEL_ENQUEUE": ("$kernel", "$work_group", "#work_group_size"),
    "KERNEL": ("$kernel", "$name"),
    "KERNEL_READ": ("$memory",),
    "KERNEL_WRITE": ("$memory",),
}
_USER = ("USER_RANGE", "USER_MARKER")


class Layout:
    """`device` numbers the device, if the file is one's. `program` names the process otherwise."""

    def __init__(self, head: bytes, tracks: TrackList, device: int, program: str) -> None:
        text = head.decode("utf-8-sig", "replace")
        first_line = text.lstrip().partition("\n")[0]
        if first_line.endswith("\r"):
            text = text.replace("\r\n", "\n")
        if "," in first_line:  # a spreadsheet padded every line, and quoted some cells
            lines = (_QUOTED.sub(_unquoted, line).rstrip(",") for line in text.split("\n"))
            text = "\n".join(line + "," * line.isdecimal() for line in lines)
        text, mapping = _split(text, "MAPPING")
        header, structure = _split(text, "STRUCTURE")
        pairs = (line.split(",", 1) for line in header.split("\n") if "," in line)
        self.header = {" ".join(key.split()): value.strip() for key, value in pairs}
        self.is_device = self.header.get("VTF File Type") == "1"
        self._tracks, self._device, self._program = tracks, device, program
        self._strings, self._rows = _strings(mapping), dict[int, int]()
        groups: list[str] = []
        for line in structure.split("\n"):
            kind, first, second, *_ = *_SEPARATOR.split(line[:4096]), "", ""
            if kind in ("Group_Start", "Group_Summary_Start"):
                groups.append(first)
            elif kind == "Group_End":
                del groups[-1:]
            elif "_Row" in kind and re.fullmatch("[0-9]{1,18}", first):
                self._rows[int(first)] = self._track([*groups, second])

    def track_of(self, row: int) -> int:
        if row not in self._rows:
            if len(self._rows) >= _MOST_ROWS:
                return self._track(["other rows"])
            self._rows[row] = self._track([f"row {row}"])
        return self._rows[row]

    def meaning_of(self, tail: bytes) -> Meaning | None:
        kind, *values = tail.decode(errors="replace").split(",")
        if not _TYPE.fullmatch(kind):
            return None
        fields, args = _FIELDS.get(kind, ()), dict[str, object]()
        for field, value in zip(fields, values, strict=False):
            if field[0] == "$":
                if not value.isdecimal():
                    return None
                args[field[1:]] = self._strings.get(value, "" if value == "0" else f"#{value}")
            else:
                is_number = field[0] == "#" and re.fullmatch("[0-9]{1,18}", value)
                args[field.lstrip("#")] = int(value) if is_number else value
        if (more := ",".join(values[len(fields) :])) not in ("", "0"):
            args["more"] = more
        name = str(args.pop("name", "" if kind in _USER else kind))
        return Meaning(
            name,
            "user" if kind in _USER else kind.lower(),
            json.dumps(args, ensure_ascii=False, separators=(",", ":")),
            is_mark=kind == "USER_MARKER",
            is_anchor=not (self.is_device or kind in _USER or kind.endswith("API_CALL")),
        )

    def _track(self, path: list[str]) -> int:
        """A device's groups are itself, an xclbin, and then a compute unit and its ports."""
        if not self.is_device:
            thread, pid = " / ".join(path[-2:]), self.header.get("PID", "")
            return self._tracks.id_of(self._program, thread, "thread", pid, " / ".join(path))
        name = f"{self.header.get('Platform') or 'device'}-{self._device}"
        thread = " / ".join(path[2:] or path).removeprefix("Compute Unit ")
        return self._tracks.id_of(name, thread, "device", name, " / ".join(path[1:] or path))


def _unquoted(cell: re.Match[str]) -> str:
    return cell[1].replace('""', '"')


def _split(text: str, section: str) -> tuple[str, str]:
    before, after, *_ = *re.split(_SECTION.format(section), text, maxsplit=1, flags=re.M), ""
    return before, after


def _strings(mapping: str) -> dict[str, str]:
    """Nothing is quoted, so a text's later line can look like an entry.

    Where an id then comes twice, the true one is told by XRT's order, which is that of the texts.
    """
    _, *parts = _ENTRY.split(mapping.removesuffix("\n\n") + "\n" * mapping.endswith("\n\n"))
    ids, texts = parts[::2], parts[1::2]
    chosen: dict[str, int] = {}

    def is_in_order(at: int) -> bool:
        near = [text[:-1] for text in texts[max(0, at - 1) : at + 2]]
        return near == sorted(near)

    for at, key in enumerate(ids):
        if key not in chosen or (is_in_order(at) and not is_in_order(chosen[key])):
            chosen[key] = at
    starts = [*sorted(chosen.values()), len(ids)]
    return {
        ids[at]: "".join(
            [texts[at], *(f"{ids[n]},{texts[n]}" for n in range(at + 1, end))]
        ).removesuffix("\n")
        for at, end in pairwise(starts)
    }
