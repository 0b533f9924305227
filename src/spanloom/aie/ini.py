"""Read `xrt.ini` exactly as XRT does, and write one.

XRT's dialect is Boost's. `configparser` accepts files that XRT throws away whole, and joins
indented lines that XRT keeps apart.
"""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from spanloom.model.errors import SettingsError

BLANKS = " \t\r\v\f"
_MOST_BYTES = 64 << 10
_BOM = "\ufeff"
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Setting(NamedTuple):
    line: int
    section: str  # "" above the first section
    key: str
    value: str  # as written, with any quotes and trailing comment


class Fault(NamedTuple):
    """A reason for XRT to drop the whole file."""

    line: int
    subject: str
    cause: str
    fix: str


@dataclass
class Ini:
    """`settings` has every `key = value` line, even in a file that XRT drops."""

    settings: list[Setting] = field(default_factory=list)
    section_lines: dict[str, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    @property
    def dropped(self) -> str:
        """Why XRT would ignore the whole file, or ""."""
        return f"line {self.faults[0].line}: {self.faults[0].cause}" if self.faults else ""

    @property
    def values(self) -> dict[tuple[str, str], str]:
        """What XRT keeps, by section and key: nothing of a file that it drops."""
        return {} if self.faults else {(s.section, s.key): s.value for s in self.settings}

    @property
    def lines(self) -> dict[tuple[str, str], int]:
        return {(s.section, s.key): s.line for s in self.settings}


def bytes_of(file: IO[bytes], name: str) -> bytes:
    if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise SettingsError(f"{name}: over {_MOST_BYTES >> 10} KiB, too large to be an xrt.ini")
    return data


def read(data: bytes) -> Ini:
    """Bytes that are not UTF-8 become surrogates, as `os.fsdecode` makes them."""
    ini = Ini()
    if data.startswith(WIDE_MARKS):
        ini.faults.append(Fault(1, "encoding", "it is saved as UTF-16", "Save it as UTF-8"))
        return ini
    lines = data.decode(errors="surrogateescape").split("\n")
    # XRT takes the mark for text, so it is harmless only at the start of an unknown key.
    if lines[0].startswith(_BOM) and "=" not in lines[0]:
        cause, fix = "it starts with a byte-order mark (BOM)", "Save it as UTF-8 without BOM"
        ini.faults.append(Fault(1, "encoding", cause, fix))
        lines[0] = lines[0].removeprefix(_BOM)
    section: str | None = None
    taken: dict[str, int] = {}  # keys above the first section share their names with sections
    keys = taken
    for number, written in enumerate(lines, 1):
        line = written.strip(BLANKS)
        if not line or line[0] in "#;":
            continue
        if line[0] == "[":
            if section is not None and not keys:
                taken.pop(section, None)  # an empty section may come again
            section, keys = _open_section(ini, taken, number, line), {}
            continue
        key, equals, value = (part.strip(BLANKS) for part in line.partition("="))
        if not equals:
            fix = "Write key = value, or start a comment with #"
            ini.faults.append(Fault(number, line, "a line has no =", fix))
        elif not key:
            ini.faults.append(Fault(number, line, "a line has no key", "Name the key before ="))
        elif key in keys:
            cause = f"the key is already set on line {keys[key]}"
            ini.faults.append(Fault(number, key, cause, "Keep one of the two"))
        else:
            keys[key] = number
            ini.settings.append(Setting(number, section or "", key, value))
    return ini


def text_of(values: Mapping[tuple[str, str], str]) -> str:
    """Raises `ValueError` for a setting that XRT would read back differently."""
    sections: dict[str, list[str]] = {"": []}
    for (section, key), value in values.items():
        sections.setdefault(section, []).append(f"{key}={value}\n")
    text = "\n".join(
        (f"[{section}]\n" if section else "") + "".join(lines)
        for section, lines in sections.items()
        if lines
    )
    read_back = read(text.encode(errors="surrogateescape")).values
    for place, value in values.items():
        if read_back.get(place) != value:
            raise ValueError(f"xrt.ini cannot hold {place[1]}={value!r}")
    return text


def unquoted(value: str) -> str:
    """What XRT makes of a value that it reads as text."""
    return value[1:-1] if value.startswith('"') and value.endswith('"') else value


def _open_section(ini: Ini, taken: dict[str, int], number: int, line: str) -> str:
    name, bracket, _ = line[1:].partition("]")
    name = name.strip(BLANKS)
    if not bracket:
        ini.faults.append(Fault(number, line, "a section name has no ]", "Close the bracket"))
    elif name in taken:
        cause = f"the section already starts on line {taken[name]}"
        ini.faults.append(Fault(number, f"[{name}]", cause, "Move these keys there"))
    taken.setdefault(name, number)
    ini.section_lines.setdefault(name, number)
    return name
