"""A track event's debug annotations as values, and those as JSON."""

import json
import math

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.spanloom.formats.perfetto._wire import Field, next_field, real, valid
from cython.cimports.spanloom.model._columns import Slice

from spanloom.formats.perfetto._wire import DamageError

MOST_DEPTH = cython.declare(cython.int, 64)


class Json(str):
    """Text that is valid JSON already."""


def interned_text(interned: dict, table: cython.int, iid: uint64_t) -> bytes:
    return interned.get(iid << 6 | table, b"")


def annotation(interned: dict, rest: Slice, depth: cython.int) -> tuple:
    field, name, value = cython.declare(Field), b"", None
    if depth > MOST_DEPTH:
        raise DamageError
    while next_field(cython.address(rest), cython.address(field)):
        if field.number == 1:
            name = interned_text(interned, 3, field.value)
        elif field.number == 10:
            name = valid(field.text)
        elif field.number == 2:
            value = field.value != 0
        elif field.number == 3:
            value = field.value
        elif field.number == 4:
            value = cython.cast(int64_t, field.value)
        elif field.number == 5:
            value = writable(real(field.value))
        elif field.number == 6:
            value = valid(field.text).decode()
        elif field.number == 7:
            value = hex(field.value)
        elif field.number == 8:
            value = nested(field.text, depth + 1)
        elif field.number == 9:
            value = as_json(valid(field.text).decode())
        elif field.number == 17:
            value = interned_text(interned, 29, field.value).decode()
        elif field.number == 11:
            value = value if type(value) is dict else {}
            value.update([annotation(interned, field.text, depth + 1)])
        elif field.number == 12:
            value = value if type(value) is list else []
            value.append(annotation(interned, field.text, depth + 1)[1])
    return name.decode(), value


@cython.cfunc
def nested(rest: Slice, depth: cython.int) -> object:
    """The older form of an annotation's value."""
    field, kind, keys, values, value = cython.declare(Field), 0, [], [], None
    if depth > MOST_DEPTH:
        raise DamageError
    while next_field(cython.address(rest), cython.address(field)):
        if field.number == 1:
            kind = field.value
        elif field.number == 2:
            keys.append(valid(field.text).decode())
        elif field.number == 3 or field.number == 4:
            values.append(nested(field.text, depth + 1))
        elif field.number == 5:
            value = cython.cast(int64_t, field.value)
        elif field.number == 6:
            value = writable(real(field.value))
        elif field.number == 7:
            value = field.value != 0
        elif field.number == 8:
            value = valid(field.text).decode()
    return dict(zip(keys, values, strict=False)) if kind == 1 else values if kind == 2 else value


@cython.cfunc
def writable(value: cython.double) -> object:
    return value if math.isfinite(value) else str(value)


def refuse(constant: str) -> None:
    raise ValueError(constant)


CHECKER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=refuse)


@cython.cfunc
def as_json(text: str) -> object:
    try:
        CHECKER.decode(text)
    except ValueError:
        return text
    return Json(text)


def written_as_json(value: object) -> bytes:
    if type(value) is dict and len(value) == 1 and type(value.get("args")) is Json:
        value = value["args"]  # as our own exports have them
    if type(value) is Json:
        return value.encode()
    if type(value) is dict:
        return b"{%b}" % b",".join(
            [written_as_json(key) + b":" + written_as_json(each) for key, each in value.items()]
        )
    if type(value) is list:
        return b"[%b]" % b",".join([written_as_json(each) for each in value])
    return json.dumps(value, ensure_ascii=False).encode()
