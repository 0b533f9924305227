"""Protobuf's fields. Any length may be false, so each is checked."""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.formats.perfetto._wire import Field
from cython.cimports.spanloom.model._cells import bytes_of
from cython.cimports.spanloom.model._columns import Slice

Cursor = cython.typedef(cython.pointer[Slice])


class DamageError(ValueError):
    pass


@cython.cfunc
@cython.exceptval(-1, check=True)
def varint(rest: Cursor) -> int64_t:
    value: uint64_t = 0
    at: cython.int
    for at in range(min(rest.size, 10)):
        value |= cython.cast(uint64_t, rest.start[at] & 127) << (7 * at)
        if rest.start[at] < 128:
            rest[0] = Slice(rest.start + at + 1, rest.size - at - 1)
            return value
    raise DamageError


def next_field(rest: Cursor, field: cython.pointer[Field]) -> cython.int:
    """0 at the end."""
    if not rest.size:
        return 0
    key: uint64_t = varint(rest)
    field[0] = Field(key >> 3 & 0x3FFFFFFF, key & 7, 0, Slice(rest.start, 0))
    if field.wire == 0:
        field.value = varint(rest)
        return 1
    size: int64_t = (
        varint(rest) if field.wire == 2 else 8 if field.wire == 1 else 4 if field.wire == 5 else -1
    )
    if not 0 <= size <= rest.size:
        raise DamageError
    field.text = Slice(rest.start, size)
    if field.wire != 2:
        memcpy(cython.address(field.value), rest.start, size)
    rest[0] = Slice(rest.start + size, rest.size - size)
    return 1


def valid(text: Slice) -> bytes:
    at: cython.Py_ssize_t
    for at in range(text.size):
        if text.start[at] >= 128:
            return bytes_of(text).decode(errors="replace").encode()
    return bytes_of(text)


def real(bits: uint64_t) -> cython.double:
    value: cython.double = 0
    memcpy(cython.address(value), cython.address(bits), 8)
    return value


def repeated(field: cython.pointer[Field], is_fixed: cython.bint) -> list:
    """Packed or not."""
    if field.wire != 2:
        return [field.value]
    rest: Slice = field.text
    values = []
    while rest.size and not is_fixed:
        values.append(cython.cast(uint64_t, varint(cython.address(rest))))
    content = bytes_of(rest)
    return values + [
        int.from_bytes(content[at : at + 8], "little") for at in range(0, len(content), 8)
    ]


def first_field(message: bytes) -> bytes:
    rest, field = Slice(message, len(message)), cython.declare(Field)
    return bytes_of(field.text) if next_field(cython.address(rest), cython.address(field)) else b""


def fields_of(message: bytes) -> dict:
    """Each field's last value: a signed number, or bytes."""
    return fields_in(Slice(message, len(message)))


def fields_in(rest: Slice) -> dict:
    field, found = cython.declare(Field), {}
    while next_field(cython.address(rest), cython.address(field)):
        found[field.number] = (
            bytes_of(field.text) if field.wire == 2 else cython.cast(int64_t, field.value)
        )
    return found
