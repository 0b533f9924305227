"""Sizes, times and switches, as people write them. Each raises `ValueError` with the cause."""

import difflib
import re
from collections.abc import Collection, Mapping

_QUANTITY = re.compile(r"\s*(\d{1,18}(?:\.\d*)?(?:e[-+]?\d\d?)?|\.\d+)\s*+(\S*+)\s*", re.IGNORECASE)
_SIZES = {
    prefix + ending: 1024**power
    for power, prefix in enumerate(["", "k", "m", "g"])
    for ending in ("", "b", "ib")
}
_TIMES = {"": 1, "us": 1e-6, "\xb5s": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600}
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))
_LONGEST_S = 365 * 86400
_SWITCHES = dict.fromkeys(["on", "true", "yes", "1"], True)
_SWITCHES |= dict.fromkeys(["off", "false", "no", "0"], False)


def size(written: object) -> int:
    return round(_quantity(written, _SIZES, "a size, such as 16M"))


def seconds(written: object) -> float:
    if (found := _quantity(written, _TIMES, "a time, such as 100ms or 2s")) > _LONGEST_S:
        raise ValueError("must be under a year")
    return found


def nanoseconds(written: object) -> int:
    """Exactly, so that a stretch can be cut at any digit."""
    from decimal import Decimal

    found = _QUANTITY.fullmatch(str(written))
    units = {unit: Decimal(str(size)) * 10**9 for unit, size in _TIMES.items()} | {"ns": Decimal(1)}
    if not found or found[2].lower() not in units:
        raise ValueError(f"expected a time, such as 100ms or 2s, not {written!r}")
    return min(round(Decimal(found[1]) * units[found[2].lower()]), 1 << 62)


def switch(written: object) -> bool:
    if (word := str(written).strip().lower()) not in _SWITCHES:
        raise ValueError(f"expected on or off, not {written!r}")
    return _SWITCHES[word]


def words(written: object) -> list[str]:
    """From a list, or from text with commas or semicolons."""
    listed = written if isinstance(written, list | tuple | set) else [written]
    if not all(isinstance(each, str) for each in listed):
        raise ValueError(f"expected a list of names, not {written!r}")
    found = (word.strip() for each in listed for word in re.split("[,;]", str(each)))
    return [word for word in found if word]


def duration(nanoseconds: int) -> str:
    for size, unit in _UNITS:
        if abs(nanoseconds) >= size:
            value = nanoseconds / size
            return f"{value:,.{2 if abs(value) < 100 else 1}f} {unit}"
    return f"{nanoseconds} ns"


def suggestion(word: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(word, known, 1):
        return f"did you mean {close[0]}?"
    return f"choose from {', '.join(known)}" if known else "there are none"


def _quantity(written: object, units: Mapping[str, float], expected: str) -> float:
    found = _QUANTITY.fullmatch(str(written))
    if not found or found[2].lower() not in units:
        raise ValueError(f"expected {expected}, not {written!r}")
    return float(found[1]) * units[found[2].lower()]
