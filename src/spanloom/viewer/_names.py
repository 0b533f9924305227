"""Number the names of a trace's events, and give each a colour that depends on its text alone."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int32_t, int64_t, uint32_t
from cython.cimports.spanloom.model._columns import Labels, Memory, Rows, Slice, address_of
from cython.cimports.spanloom.store._order import NAME_MASK, ROW_SHIFT, Event

COLOURS = cython.declare(cython.int, 48)
NAME_BYTES = cython.declare(cython.Py_ssize_t, 256 << 20)
UNIT_BITS = cython.declare(cython.int, 10)
LEFT_OUT = "(too many names)"


@cython.cfunc
@cython.exceptval(check=False)
def colour(name: Slice) -> cython.int:
    """Digits are left out, so that `step 1` and `step 2` look alike."""
    state: uint32_t = 0
    at: cython.Py_ssize_t
    for at in range(name.size):
        # Without a branch, which the letters and digits of an address would defeat.
        kept: uint32_t = -cython.cast(uint32_t, cython.cast(uint32_t, name.start[at] - 48) > 9)
        state ^= (state ^ ((state ^ name.start[at]) * 16777619 + 1)) & kept
    return 1 + (state ^ state >> 15) % COLOURS


def colour_of(name: str) -> int:
    encoded: bytes = name.encode()
    return colour(Slice(encoded, len(encoded)))


@cython.final
@cython.cclass
class Names:
    """Threads may share it, since it keeps the GIL."""

    names: Labels
    units: Labels

    def __init__(self, most: cython.Py_ssize_t = NAME_MASK) -> None:
        self.names, self.units = Labels(min(most, NAME_MASK)), Labels((1 << UNIT_BITS) - 1)

    def name_events(self, run: pa.Buffer, names: pa.DictionaryArray) -> None:
        events = cython.cast(cython.pointer[Event], address_of(run))
        held: Memory = numbered(names, self.names)
        numbers = cython.cast(cython.pointer[int32_t], held.data)
        row: cython.Py_ssize_t
        for row in range(len(names)):
            events[row].tag |= numbers[row]

    def make_samples(
        self, run: pa.Buffer, names: pa.DictionaryArray, units: pa.DictionaryArray, values: pa.Array
    ) -> None:
        """Group instants by track, name and unit. Those at one time keep their order."""
        events = cython.cast(cython.pointer[Event], address_of(run))
        held_names: Memory = numbered(names, self.names)
        held_units: Memory = numbered(units, self.units)
        if values.type != pa.float64():
            raise TypeError(f"expected values, not {values.type}")
        offset: cython.Py_ssize_t = values.offset
        bits = cython.cast(cython.pointer[int64_t], address_of(values.buffers()[1])) + offset
        row: cython.Py_ssize_t
        for row in range(len(names)):
            name: int64_t = cython.cast(cython.pointer[int32_t], held_names.data)[row]
            unit: int64_t = cython.cast(cython.pointer[int32_t], held_units.data)[row]
            events[row].group = events[row].group * (1 << 32) + (name << UNIT_BITS) + unit
            events[row].duration = -(events[row].tag >> ROW_SHIFT)
            events[row].tag = bits[row]

    def series(self, group: int64_t) -> tuple[int, str, str]:
        """The track, name and unit of a group of samples."""
        name = text_of(self.names, (group >> UNIT_BITS) & NAME_MASK)
        return group >> 32, name, text_of(self.units, group & ((1 << UNIT_BITS) - 1))

    def finish(self) -> list[pa.Array]:
        """Each name's text, colour and family: the same name without a number after `#`."""
        rows = Rows(2)
        number: cython.Py_ssize_t = 0
        while number < self.names.count:
            text: Slice = self.names.text.at(number)
            stem: cython.Py_ssize_t = text.size
            while stem and 48 <= text.start[stem - 1] <= 57:
                stem -= 1
            row: cython.pointer[int64_t] = rows.add()
            row[0], row[1] = colour(text), number
            if 0 < stem < text.size and text.start[stem - 1] == 35:
                family: bytes = cython.cast(cython.p_char, text.start)[:stem]
                row[1] = self.names.index(Slice(family, stem))
            number += 1
        left_out: bytes = LEFT_OUT.encode()
        self.names.text.add(Slice(left_out, len(left_out)))
        row = rows.add()
        row[0], row[1] = 1, number
        return [self.names.to_arrow(), rows.column(0, pa.int32()), rows.column(1, pa.int32())]


@cython.cfunc
def text_of(labels: Labels, number: cython.Py_ssize_t) -> str:
    if number >= labels.count:
        return LEFT_OUT
    text: Slice = labels.text.at(number)
    return cython.cast(cython.p_char, text.start)[: text.size].decode()


@cython.cfunc
def numbered(column: pa.DictionaryArray, labels: Labels) -> Memory:
    """Each row's number among `labels`."""
    column.validate(full=True)
    texts, lookup, numbers = column.dictionary, Memory(), Memory()
    if column.null_count or texts.offset or texts.type != pa.string():
        raise ValueError("a name is missing")
    _, ends_buffer, content = texts.buffers()
    ends = cython.cast(cython.pointer[int32_t], address_of(ends_buffer))
    letters = cython.cast(cython.p_uchar, address_of(content))
    count: cython.Py_ssize_t = len(texts)
    known = cython.cast(cython.pointer[int32_t], lookup.extend(4 * count))
    at: cython.Py_ssize_t
    for at in range(count):
        if labels.text.content.size > NAME_BYTES:
            labels.most = labels.count
        if at + 8 < count:
            labels.expect(Slice(letters + ends[at + 8], ends[at + 9] - ends[at + 8]))
        known[at] = labels.index(Slice(letters + ends[at], ends[at + 1] - ends[at]))
    count, at = len(column), column.offset
    indices = cython.cast(cython.pointer[int32_t], address_of(column.buffers()[1])) + at
    result = cython.cast(cython.pointer[int32_t], numbers.extend(4 * count))
    for at in range(count):
        result[at] = known[indices[at]]
    return numbers
