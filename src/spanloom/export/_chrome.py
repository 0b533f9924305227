"""Rows as Chrome-format events, each after a comma and on a line of its own."""

import cython
import pyarrow as pa
from cython.cimports.libc.math import isfinite, isnan
from cython.cimports.libc.stdint import int64_t, uint8_t, uint16_t
from cython.cimports.libc.stdio import snprintf
from cython.cimports.libc.string import memcpy, strlen
from cython.cimports.spanloom.model._cells import Numbers, Texts
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    Memory,
    Slice,
    Text,
    address_of,
    hash_of,
    integers,
)
from cython.cimports.spanloom.model._printing import put_number, put_thousandths

Out = cython.typedef(cython.pointer[uint8_t])
SPARE = cython.declare(cython.int, 320)  # for all of an event but its texts


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put(out: Out, text: cython.p_const_char) -> Out:
    memcpy(out, text, strlen(text))
    return out + strlen(text)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_slice(out: Out, text: Slice) -> Out:
    if text.size:
        memcpy(out, text.start, text.size)
    return out + text.size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def put_escaped(out: Out, text: Slice) -> Out:
    """Needs room for six times the text."""
    at: cython.Py_ssize_t
    for at in range(text.size):
        byte: uint8_t = text.start[at]
        if byte < 32:
            out += snprintf(cython.cast(cython.p_char, out), 7, "\\u%04x", byte)
            continue
        if byte == 34 or byte == 92:
            out = put(out, "\\")
        out[0] = byte
        out += 1
    return out


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_plain_id(text: Slice) -> cython.bint:
    """A number that a double holds, and that reads back as the same text."""
    at: cython.Py_ssize_t
    for at in range(text.size):
        if not 48 <= text.start[at] <= 57:
            return False
    return 0 < text.size <= 15 and (text.size == 1 or text.start[0] != 48)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def put_real(out: Out, value: cython.double) -> Out:
    if -1e12 < value < 1e12 and value != 0:
        thousandths: int64_t = cython.cast(
            cython.longlong, value * 1000 + (0.5 if value > 0 else -0.5)
        )
        if thousandths / 1000.0 == value:
            return put_thousandths(out, thousandths)
    text = cython.cast(cython.p_char, out)
    size: cython.int = 1 if value == 0 else snprintf(text, 32, "%.17g", value)
    at: cython.int
    for at in range(size):
        if value == 0 or text[at] == 44:  # a locale's comma
            text[at] = 48 if value == 0 else 46
    return out + size


@cython.cfunc
def escaped(column: pa.DictionaryArray) -> Texts:
    source, result, room = Texts(column.dictionary), Text(), Memory()
    row: cython.Py_ssize_t
    for row in range(len(column.dictionary)):
        start: Out = room.room(6 * source.at(row).size + 1)
        result.add(Slice(start, put_escaped(start, source.at(row)) - start))
    return Texts(pa.DictionaryArray.from_arrays(column.indices, result.to_arrow(), safe=False))


def encode(
    table: str,
    columns: list[pa.Array],
    numbers: pa.Array,
    siblings: pa.Buffer | None,
    track_shift: int64_t,
    time_shift: int64_t,
    correlation_shift: int | None,
) -> tuple[pa.Buffer, pa.Array]:
    """The text, and each row's size in it. `columns` follow the table's schema."""
    is_span: cython.bint = table == "spans"
    is_mark: cython.bint = table == "marks"
    is_sample: cython.bint = table == "samples"
    tracks, times = Numbers(columns[0]), Numbers(columns[3])
    names: Texts = escaped(columns[1])
    categories: Texts = escaped(columns[2])
    fourth: Numbers = times if is_mark else Numbers(columns[4])
    last: Texts = names if is_sample else Texts(columns[len(columns) - 1])
    has_correlations: cython.bint = is_span and correlation_shift is not None
    correlations: Numbers = Numbers(columns[5]) if has_correlations else times
    apart: int64_t = correlation_shift or 0
    ids, track_count = integers(numbers), cython.declare(int64_t, len(numbers) // 2)
    sibling: cython.pointer[uint16_t] = cython.NULL
    if siblings is not None:
        sibling = cython.cast(cython.pointer[uint16_t], address_of(siblings))
    count: cython.Py_ssize_t = len(columns[0])
    sizes_buffer = pa.allocate_buffer(8 * count)
    sizes = cython.cast(cython.pointer[int64_t], address_of(sizes_buffer))
    value: cython.double = 0
    row: cython.Py_ssize_t
    is_flow: cython.bint = not (is_span or is_mark or is_sample)
    room: cython.Py_ssize_t = count * SPARE
    for row in range(count):
        room += (
            names.at(row).size + categories.at(row).size + last.at(row).size * (6 if is_flow else 1)
        )
    text = pa.allocate_buffer(room)  # only the pages that are written cost anything
    first: Out = cython.cast(Out, address_of(text))
    out: Out = first
    with cython.nogil:
        for row in range(count):
            track: int64_t = tracks.at(row) + track_shift
            if not 0 <= track < track_count:
                with cython.gil:
                    raise ValueError("an event is on no track")
            name, category, tail, number = (
                names.at(row),
                categories.at(row),
                last.at(row),
                fourth.at(row),
            )
            start: Out = out
            out = put(start, ',\n{"ph":"X","name":"')
            if is_flow:
                start[9] = 115 if number == 0 else 116 if number == 1 else 102  # s, t, f
            elif not is_span or number == ABSENT:
                start[9] = 66 if is_span else 105 if is_mark else 67  # B, i, C
            out = put_slice(out, name)
            if is_flow and not is_plain_id(tail):
                out = put_escaped(put(out, " id="), tail)
            if not is_sample:
                out = put_slice(put(out, '","cat":"'), category)
            place: uint16_t = sibling[row] if sibling else 0
            out = put_number(put(out, '","pid":'), ids[2 * track])
            out = put_number(put(out, ',"tid":'), ids[2 * track + 1] + (place & 0x7FFF))
            out = put_thousandths(put(out, ',"ts":'), max(times.at(row) + time_shift, 0))
            if is_sample:
                memcpy(cython.address(value), cython.address(number), 8)
                out = put(out, ',"args":{"')
                out = put_slice(out, category) if category.size else put(out, "value")
                if not isfinite(value):  # JSON has no such number, so it gets a series of its own
                    out = put(
                        out, " (nan)" if isnan(value) else " (inf)" if value > 0 else " (-inf)"
                    )
                out = put(put_real(put(out, '":'), value if isfinite(value) else 0), "}")
            elif is_flow:
                if is_plain_id(tail):
                    out = put_slice(put(out, ',"id":'), tail)
                else:
                    code: cython.ulonglong = hash_of(tail, 0) >> 1
                    out += snprintf(cython.cast(cython.p_char, out), 40, ',"id":"0x%llx"', code)
                if number == 2 and not place >> 15:
                    out = put(out, ',"bp":"e"')
            else:
                if is_span and number != ABSENT:
                    out = put_thousandths(put(out, ',"dur":'), number)
                out = put(out, ',"s":"t","args":') if is_mark else put(out, ',"args":')
                if (
                    has_correlations
                    and correlations.at(row) != ABSENT
                    and tail.size > 1
                    and tail.start[0] == 123
                ):
                    out = put_number(
                        put(out, '{"spanloom.correlation":'), correlations.at(row) + apart
                    )
                    out = put(out, ",") if tail.size > 2 else out
                    tail = Slice(tail.start + 1, tail.size - 1)
                out = put_slice(out, tail)
            out = put(out, "}")
            sizes[row] = out - start
    return text.slice(0, out - first), pa.Array.from_buffers(
        pa.int64(), count, [None, sizes_buffer], 0
    )
