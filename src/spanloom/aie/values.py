"""How XRT reads each type of value, and what it does with one that it cannot read.

A reader takes a value as written and the key's default. It returns the value in plain form, or
raises `Misread`.
"""

import difflib
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from spanloom.aie.ini import unquoted
from spanloom.model import units

SMALLEST_BUFFER = 8 << 10
LARGEST_BUFFER = 0xFFFFEFFF
_SHIFTS = {"G": 30, "M": 20, "K": 10, "": 0}
_SIZE = re.compile(r"\s*(\d{1,19})\s*+([KMG]?)\s*", re.ASCII | re.IGNORECASE)
_START_TIME = re.compile(r"\s*\d+(?:\.\d*)?(?:\s*[mun]?s)?\s*", re.ASCII | re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d{1,19}", re.ASCII)
_WRAP = 1 << 32
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6}
_QUOTES = "\"'\u2018\u2019\u201c\u201d"

Reader = Callable[[str, str], str]


class Misread(ValueError):
    """`meant` is a good value that says what the writer probably wanted, if there is one."""

    def __init__(self, effect: str, fix: str, meant: str | None = None) -> None:
        super().__init__(f"{effect}. {fix}")
        self.effect, self.fix, self.meant = effect, fix, meant


def text(written: str, default: str) -> str:
    return unquoted(written)


def boolean(written: str, default: str) -> str:
    if written == "true" or re.fullmatch(r"\+?0*1", written):
        return "true"
    if written == "false" or re.fullmatch("[-+]?0+", written):
        return "false"
    effect = f"XRT does not take {written!r} for a boolean, and uses {default}"
    raise _instead(effect, _switch(written, "true", "false"), "Write true or false")


def integer(unit: str = "", least: int = 0) -> Reader:
    def read(written: str, default: str) -> str:
        fix = f"Write a whole number{f' ({unit})' if unit else ''}, in digits only"
        if not _INTEGER.fullmatch(written) or abs(int(written)) >= _WRAP:
            effect = f"XRT cannot read {written!r} as a number, and uses {default}"
            raise _instead(effect, _whole(_bare(written), unit, least), fix)
        if int(written) < 0:
            raise Misread(f"XRT reads {written} as {int(written) % _WRAP}", fix)
        if int(written) < least:
            raise _instead(f"XRT raises {written} to {least}", str(least))
        return str(int(written))

    return read


def choice(*names: str, otherwise: str, on: str = "", any_case: bool = False) -> Reader:
    """`otherwise` is what XRT does with another name; `on` is the name meant by `true`."""

    def read(written: str, default: str) -> str:
        if (name := unquoted(written.lower() if any_case else written)) in names:
            return name
        effect = f"{written!r} is not one of {', '.join(names)}, so XRT {otherwise}"
        meant = _switch(written, on, "off") if on else None
        meant = meant or closest(_bare(written), names)
        raise _instead(effect, meant, f"Write {' or '.join(names)}")

    return read


def size(written: str, default: str) -> str:
    if not (found := _SIZE.fullmatch(unquoted(written))):
        meant = None
        with suppress(ValueError):
            meant = size_text(_held(units.size(_bare(written))))
        effect = f"XRT cannot read {written!r} as a size, and uses 1M"
        raise _instead(effect, meant, "Write digits and K, M or G, such as 16M")
    asked = int(found[1]) << _SHIFTS[found[2].upper()]
    if asked > LARGEST_BUFFER:
        effect = f"XRT cuts {written} to its largest size, {LARGEST_BUFFER:#x} bytes"
        raise Misread(effect, "Write 4095M or less", "4095M")
    if asked < SMALLEST_BUFFER:
        effect = f"that is {asked:,} bytes, which XRT raises to 8K"
        raise Misread(effect, "Write 8K or more; the units are K, M and G", "8K")
    return size_text(asked)


def start_time(written: str, default: str) -> str:
    if not _START_TIME.fullmatch(unquoted(written)):
        fix = "Write a count of cycles, or a time in s, ms, us or ns, such as 1.5ms"
        raise Misread(f"XRT cannot read {written!r} as a time, and starts at once", fix)
    return unquoted(written).strip().lower()


def size_text(count: int) -> str:
    unit, shift = next(pair for pair in _SHIFTS.items() if count % (1 << pair[1]) == 0)
    return f"{count >> shift}{unit}"


def closest(word: str, names: Iterable[str], likeness: float = 0.6) -> str | None:
    """Letter case apart."""
    by_lower_case = {name.lower(): name for name in names}
    found = difflib.get_close_matches(word.lower(), by_lower_case, 1, likeness)
    return by_lower_case[found[0]] if found else None


def _held(count: int) -> int:
    return max(SMALLEST_BUFFER, min(count, 4095 << 20))


def _instead(effect: str, meant: str | None, fix: str = "") -> Misread:
    return Misread(effect, f"Write {meant}" if meant else fix, meant)


def _bare(written: str) -> str:
    return " ".join(written.split()).strip(_QUOTES).lower()


def _switch(written: str, on: str, off: str) -> str | None:
    with suppress(ValueError):
        return on if units.switch(_bare(written)) else off
    return None


def _whole(word: str, unit: str, least: int) -> str | None:
    """The number meant by `0x10`, `1e3`, or a time in another unit."""
    readings: list[Callable[[str], float]] = [lambda word: int(word, 0), float]
    if unit:
        readings.append(lambda word: units.seconds(word) * _PER_SECOND[unit])
    for reading in readings:
        with suppress(ValueError):
            if least <= (number := reading(word)) < _WRAP - 1 and round(number):
                return str(round(number))
    return None
