"""Builders that compiled loops fill without the GIL, and that become Arrow arrays.

A builder keeps its memory when cleared, since fresh pages cost more than the copy out.
`_columns.pxd` declares the fields, and which methods are C functions.
"""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    CATEGORY,
    EVENT_FIELDS,
    NAME,
    TIME,
    TRACK,
    Slice,
    prefetch,
)


def address_of(buffer: pa.Buffer) -> cython.p_void:
    return cython.cast(cython.p_void, cython.cast(cython.size_t, buffer.address))


def hash_of(text: Slice, seed: uint64_t) -> uint64_t:
    """One-to-one among texts of the same size up to eight bytes, so those need no comparing."""
    odd: uint64_t = 0x1E3779B97F4A7C15
    state: uint64_t = (seed + text.size + 1) * odd
    word: uint64_t = 0
    at: cython.Py_ssize_t = 0
    while at + 8 < text.size:
        memcpy(cython.address(word), text.start + at, 8)
        state = (state ^ word) * odd
        state ^= state >> 32
        at += 8
    if text.size >= 8:
        memcpy(cython.address(word), text.start + text.size - 8, 8)
    elif text.size >= 4:
        first: uint32_t = 0
        last: uint32_t = 0
        memcpy(cython.address(first), text.start, 4)
        memcpy(cython.address(last), text.start + text.size - 4, 4)
        word = cython.cast(uint64_t, first) << 32 | last
    elif text.size:
        word = text.start[0] << 16 | text.start[text.size >> 1] << 8 | text.start[text.size - 1]
    state = (state ^ word) * odd
    state = (state ^ state >> 32) * odd
    return state ^ state >> 32


class Memory:
    """Bytes that grow at the end."""

    def __dealloc__(self) -> None:
        free(self.data)

    def room(self, size: cython.Py_ssize_t) -> cython.pointer[uint8_t]:
        """Where `size` more bytes may be written."""
        if self.size + size >= self.capacity:
            wanted: cython.Py_ssize_t = max(2 * self.capacity, self.size + size + 64)
            grown: cython.p_void = realloc(self.data, wanted)
            if grown == cython.NULL:
                with cython.gil:
                    raise MemoryError
            self.data = cython.cast(cython.pointer[uint8_t], grown)
            self.capacity = wanted
        return self.data + self.size

    def extend(self, size: cython.Py_ssize_t) -> cython.pointer[uint8_t]:
        added: cython.pointer[uint8_t] = self.room(size)
        self.size += size
        return added

    def to_arrow(self) -> pa.Buffer:
        buffer = pa.allocate_buffer(self.size)
        target: cython.p_void = address_of(buffer)
        if self.size:
            memcpy(target, self.data, self.size)
        return buffer


class Text:
    """A column of strings."""

    def __init__(self) -> None:
        self.content = Memory()
        self.ends = Memory()
        self.clear()

    def clear(self) -> None:
        self.content.size = self.ends.size = 0
        cython.cast(cython.pointer[int32_t], self.ends.extend(4))[0] = 0

    def add(self, text: Slice) -> cython.int:
        if self.content.size + text.size > INT32_MAX:
            with cython.gil:
                raise MemoryError
        target: cython.pointer[uint8_t] = self.content.extend(text.size)
        if text.size:
            memcpy(target, text.start, text.size)
        cython.cast(cython.pointer[int32_t], self.ends.extend(4))[0] = self.content.size
        return 0

    def at(self, index: cython.Py_ssize_t) -> Slice:
        ends = cython.cast(cython.pointer[int32_t], self.ends.data)
        return Slice(self.content.data + ends[index], ends[index + 1] - ends[index])

    def to_arrow(self) -> pa.Array:
        buffers = [None, self.ends.to_arrow(), self.content.to_arrow()]
        return pa.Array.from_buffers(pa.string(), self.ends.size // 4 - 1, buffers, 0)

    def to_list(self) -> list[bytes]:
        index: cython.Py_ssize_t
        found = []
        for index in range(self.ends.size // 4 - 1):
            text: Slice = self.at(index)
            found.append(cython.cast(cython.p_char, text.start)[: text.size])
        return found


class Labels:
    """Distinct strings, numbered in the order first seen."""

    def __init__(self, most: cython.Py_ssize_t = INT32_MAX) -> None:
        self.most = most
        self.text = Text()
        self.slots = Memory()
        self.hashes = Memory()
        self.clear()

    def clear(self) -> None:
        self.text.clear()
        self.count = self.hashes.size = 0
        self.resize(1024)

    def index(self, text: Slice) -> cython.Py_ssize_t:
        """Once there are `most`, that is the number of every new one."""
        code: uint64_t = hash_of(text, 0)
        slots = cython.cast(cython.pointer[int32_t], self.slots.data)
        hashes = cython.cast(cython.pointer[uint64_t], self.hashes.data)
        slot: cython.Py_ssize_t = code & self.mask
        while slots[slot] >= 0:
            if hashes[slots[slot]] == code:
                known: Slice = self.text.at(slots[slot])
                if known.size == text.size and (
                    text.size <= 8 or memcmp(known.start, text.start, text.size) == 0
                ):
                    return slots[slot]
            slot = (slot + 1) & self.mask
        if self.count == self.most:
            return self.count
        self.text.add(text)
        cython.cast(cython.pointer[uint64_t], self.hashes.extend(8))[0] = code
        slots[slot] = self.count
        self.count += 1
        if 2 * self.count > self.mask:
            self.resize(4 * (self.mask + 1))
        return self.count - 1

    def expect(self, text: Slice) -> cython.void:
        """Among very many, a look-up waits for memory. Call this a few texts ahead."""
        prefetch(
            cython.cast(cython.pointer[int32_t], self.slots.data) + (hash_of(text, 0) & self.mask)
        )

    def resize(self, slots: cython.Py_ssize_t) -> cython.int:
        table = cython.cast(cython.pointer[int32_t], self.slots.room(4 * slots))
        hashes = cython.cast(cython.pointer[uint64_t], self.hashes.data)
        memset(table, 0xFF, 4 * slots)
        self.mask = slots - 1
        index: cython.Py_ssize_t
        for index in range(self.count):
            prefetch(table + (hashes[min(index + 16, self.count - 1)] & self.mask))
            slot: cython.Py_ssize_t = hashes[index] & self.mask
            while table[slot] >= 0:
                slot = (slot + 1) & self.mask
            table[slot] = index
        return 0

    def to_arrow(self) -> pa.Array:
        return self.text.to_arrow()

    def to_list(self) -> list[bytes]:
        return self.text.to_list()


class Rows:
    """Rows of 64-bit fields, read back by column."""

    def __init__(self, width: int) -> None:
        self.memory = Memory()
        self.width = width

    def __len__(self) -> int:
        return self.memory.size // (8 * self.width)

    def clear(self) -> None:
        self.memory.size = 0

    def add(self) -> cython.pointer[int64_t]:
        return cython.cast(cython.pointer[int64_t], self.memory.extend(8 * self.width))

    def renumber(self, field: cython.Py_ssize_t, numbers: list[int]) -> None:
        """Replace each value of `field` with the number at that index."""
        lookup = Memory()
        for number in numbers:
            cython.cast(cython.pointer[int64_t], lookup.extend(8))[0] = number
        cells = cython.cast(cython.pointer[int64_t], self.memory.data)
        row: cython.Py_ssize_t
        for row in range(len(self)):
            cell: cython.pointer[int64_t] = cells + row * self.width + field
            cell[0] = cython.cast(cython.pointer[int64_t], lookup.data)[cell[0]]

    def column(self, field: cython.Py_ssize_t, kind: pa.DataType) -> pa.Array:
        """One field, as 32-bit integers or, bit for bit, as any 64-bit type."""
        count: cython.Py_ssize_t = len(self)
        cells = cython.cast(cython.pointer[int64_t], self.memory.data)
        values = pa.allocate_buffer(count * kind.byte_width)
        row: cython.Py_ssize_t
        if kind.byte_width == 4:
            narrow = cython.cast(cython.pointer[int32_t], address_of(values))
            for row in range(count):
                narrow[row] = cython.cast(int32_t, cells[row * self.width + field])
            return pa.Array.from_buffers(kind, count, [None, values], 0)
        wide = cython.cast(cython.pointer[int64_t], address_of(values))
        nulls: cython.Py_ssize_t = 0
        for row in range(count):
            wide[row] = cells[row * self.width + field]
            nulls += wide[row] == ABSENT
        if nulls == 0 or kind != pa.int64():  # as a float, ABSENT is minus zero
            return pa.Array.from_buffers(kind, count, [None, values], 0)
        validity = pa.allocate_buffer((count + 7) // 8)
        bits = cython.cast(cython.pointer[uint8_t], address_of(validity))
        memset(bits, 0, validity.size)
        for row in range(count):
            bits[row >> 3] |= (wide[row] != ABSENT) << (row & 7)
        return pa.Array.from_buffers(kind, count, [validity, values], nulls)


class Events:
    """What most tables share: a track, a name, a category, a time, two numbers and a text."""

    def __init__(self) -> None:
        self.rows = Rows(EVENT_FIELDS)
        self.names = Labels()
        self.categories = Labels()
        self.text = Text()

    def __len__(self) -> int:
        return len(self.rows)

    def clear(self) -> None:
        for builder in (self.rows, self.names, self.categories, self.text):
            builder.clear()

    def add(
        self, track: int64_t, name: Slice, category: Slice, time: int64_t
    ) -> cython.pointer[int64_t]:
        row: cython.pointer[int64_t] = self.rows.add()
        row[TRACK] = track
        row[NAME] = self.names.index(name)
        row[CATEGORY] = self.categories.index(category)
        row[TIME] = time
        return row

    def renumber_tracks(self, track_ids: list[int]) -> None:
        self.rows.renumber(TRACK, track_ids)

    def columns(
        self, schema: pa.Schema, names: pa.Array = None, categories: pa.Array = None
    ) -> list[pa.Array]:
        """The rows as `schema`, whose fields follow ours. The labels can be replaced."""
        labels = {
            NAME: self.names.to_arrow() if names is None else names,
            CATEGORY: self.categories.to_arrow() if categories is None else categories,
        }
        columns = []
        for field, kind in enumerate(schema.types):
            if field in labels:
                indices = self.rows.column(field, pa.int32())
                columns.append(pa.DictionaryArray.from_arrays(indices, labels[field], safe=False))
            elif kind == pa.string():
                columns.append(self.text.to_arrow())
            else:
                columns.append(self.rows.column(field, kind))
        return columns


def integers(column: pa.Array) -> cython.pointer[int64_t]:
    """The values of a column of 64-bit integers, for as long as it lives."""
    if column.type != pa.int64():
        raise TypeError(f"expected int64, not {column.type}")
    offset: cython.Py_ssize_t = column.offset
    return cython.cast(cython.pointer[int64_t], address_of(column.buffers()[1])) + offset


def array_of(values: list, kind: pa.DataType) -> pa.Array:
    """Texts or numbers, with nulls. `pa.array` would first import pandas, for half a second."""
    if pa.types.is_dictionary(kind):
        labels: dict = {}
        indices = [labels.setdefault(value, len(labels)) for value in values]
        return pa.DictionaryArray.from_arrays(
            array_of(indices, kind.index_type), array_of(list(labels), pa.string()), safe=False
        )
    validity = bytearray((len(values) + 7) // 8)
    is_text: cython.bint = kind == pa.string()
    is_float: cython.bint = kind == pa.float64()
    texts, numbers = Text(), Rows(1)
    row: cython.Py_ssize_t
    for row, value in enumerate(values):
        validity[row >> 3] |= (value is not None) << (row & 7)
        if is_text:
            encoded: bytes = (value or "").encode(errors="replace")
            texts.add(Slice(encoded, len(encoded)))
        elif is_float:
            cython.cast(cython.p_double, numbers.add())[0] = 0.0 if value is None else value
        else:
            numbers.add()[0] = value or 0
    _, *buffers = (texts.to_arrow() if is_text else numbers.column(0, kind)).buffers()
    return pa.Array.from_buffers(kind, len(values), [pa.py_buffer(validity), *buffers])


def narrowed(decimals: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whole 128-bit decimals as int64, if all fit. A cast would first load `pyarrow.compute`."""
    chunks = []
    row: cython.Py_ssize_t
    for chunk in decimals.chunks:
        validity, wide = chunk.buffers()
        count: cython.Py_ssize_t = chunk.offset + len(chunk)
        values = pa.allocate_buffer(8 * count)
        halves = cython.cast(cython.pointer[int64_t], address_of(wide))
        numbers = cython.cast(cython.pointer[int64_t], address_of(values))
        for row in range(chunk.offset, count):
            numbers[row] = halves[2 * row]
            if halves[2 * row + 1] != numbers[row] >> 63 and chunk[row - chunk.offset].is_valid:
                return decimals
        buffers = [validity, values]
        chunks.append(pa.Array.from_buffers(pa.int64(), len(chunk), buffers, offset=chunk.offset))
    return pa.chunked_array(chunks, pa.int64())


def as_labels(texts: pa.Array) -> pa.DictionaryArray:
    """Each text gets an entry of its own, which saves hashing those that are mostly distinct."""
    if texts.null_count:
        raise ValueError("a name is missing")
    indices = Rows(1)
    row: cython.Py_ssize_t
    for row in range(len(texts)):
        indices.add()[0] = row
    return pa.DictionaryArray.from_arrays(indices.column(0, pa.int32()), texts, safe=False)


def counting(first: int64_t, count: cython.Py_ssize_t) -> pa.Array:
    values = pa.allocate_buffer(8 * count)
    numbers = cython.cast(cython.pointer[int64_t], address_of(values))
    row: cython.Py_ssize_t
    for row in range(count):
        numbers[row] = first + row
    return pa.Array.from_buffers(pa.int64(), count, [None, values], 0)
