"""Name a counter's series. Ascend writes the unit in the argument's key."""

import re
from functools import lru_cache

_UNIT = r"[KMGT]?i?B(?:/s)?|[KMG]?Hz|[mun]s|%|m?W"
_KEY_WITH_UNIT = re.compile(rf"({_UNIT})|(.*?)\s*\(({_UNIT}|[^()]*/s|[Bb]ytes?)\)")


@lru_cache(maxsize=1 << 14)
def name_and_unit(series: bytes) -> tuple[str, str]:
    """From the scanner's key for a series: the event's name, its instance and the argument."""
    name, instance, key, _ = (part.decode() for part in series.split(b"\xff"))
    unit = ""
    if found := _KEY_WITH_UNIT.fullmatch(key):
        key, unit = found[2] or "", found[1] or found[3]
    repeats_name = key in ("", "value", name) or (bool(unit) and name.endswith(key))
    if instance:
        name = f"{name}[{instance}]"
    return name if repeats_name else f"{name} {key}".lstrip(), unit
