"""Any argument as JSON. Whatever it is, the program must not fail for it."""

import json
import math
import numbers
import reprlib
from json.encoder import encode_basestring

quote = encode_basestring

_DEEPEST = 32
_short = reprlib.Repr()
_short.maxother = _short.maxstring = 200


def encode(value: object) -> str:
    try:
        if type(value) is float and math.isfinite(value):
            return repr(value)
        return json.dumps(_plain(value, ()), ensure_ascii=False, separators=(",", ":"))
    except Exception:
        return quote(f"<{type(value).__name__}>")


def _plain(value: object, within: tuple[int, ...]) -> object:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    if id(value) in within or len(within) == _DEEPEST:
        return "..."
    if isinstance(value, dict):
        return {str(key): _plain(item, (*within, id(value))) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, (*within, id(value))) for item in value]
    # Printing a tensor would wait for its device.
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{type(value).__name__}(shape={tuple(value.shape)}, dtype={value.dtype})"
    return _short.repr(value)
