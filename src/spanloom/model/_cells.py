"""Arrow columns as compiled loops read them, without the GIL."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t
from cython.cimports.spanloom.model._columns import ABSENT, Slice, address_of


class Texts:
    """Strings, plain or by dictionary, with no nulls."""

    def __init__(self, column: pa.Array) -> None:
        self.held = texts = column
        if pa.types.is_dictionary(column.type):
            texts, self.indices = column.dictionary, narrow(column)
        if column.null_count or texts.type != pa.string():
            raise ValueError("a text is missing")
        self.ends = narrow(texts)
        self.letters = cython.cast(cython.pointer[uint8_t], address_of(texts.buffers()[2]))

    def at(self, row: cython.Py_ssize_t) -> Slice:
        if self.indices:
            row = self.indices[row]
        return Slice(self.letters + self.ends[row], self.ends[row + 1] - self.ends[row])


class Numbers:
    """Any 64-bit values, bit for bit. A null is `ABSENT`."""

    def __init__(self, column: pa.Array) -> None:
        self.held = column = column if column.type.byte_width == 8 else widened(column)
        self.offset = column.offset
        self.values = cython.cast(cython.pointer[int64_t], address_of(column.buffers()[1]))
        if column.null_count:
            self.known = cython.cast(cython.pointer[uint8_t], address_of(column.buffers()[0]))

    def at(self, row: cython.Py_ssize_t) -> int64_t:
        row += self.offset
        return (
            ABSENT if self.known and not self.known[row >> 3] >> (row & 7) & 1 else self.values[row]
        )


def narrow(column: pa.Array) -> cython.pointer[int32_t]:
    """A column's 32-bit values, indices or offsets, for as long as it lives."""
    offset: cython.Py_ssize_t = column.offset
    return cython.cast(cython.pointer[int32_t], address_of(column.buffers()[1])) + offset


@cython.cfunc
def widened(column: pa.Array) -> pa.Array:
    if column.type != pa.int32():
        raise TypeError(f"expected integers, not {column.type}")
    count: cython.Py_ssize_t = len(column)
    wide = pa.allocate_buffer(8 * count)
    source = narrow(column)
    target = cython.cast(cython.pointer[int64_t], address_of(wide))
    row: cython.Py_ssize_t
    for row in range(count):
        target[row] = source[row]
    return pa.Array.from_buffers(pa.int64(), count, [None, wide], 0)


def bytes_of(text: Slice) -> bytes:
    return cython.cast(cython.p_char, text.start)[: text.size]
