"""Parse one event as strict JSON.

The input ends in zero bytes, which are valid nowhere in JSON, so no loop checks a length.
Each function returns the byte after what it read, or NULL with `failed_at` set.
Words are read little-endian.
"""

import cython
from cython.cimports.libc.stdint import uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcmp, memcpy
from cython.cimports.spanloom.formats.chrome._event import (
    MAX_NESTING,
    PADDING_BYTES,
    Fields,
    Parser,
    trailing_zeros,
)
from cython.cimports.spanloom.model._columns import Bytes, Slice

PADDING = PADDING_BYTES
NESTING = MAX_NESTING

# In the order of `Fields`.
KEYS = b"ph name cat pid tid ts dur id id2 scope bind_id flow_in flow_out args".split()
IGNORED = cython.declare(cython.int, len(KEYS))
names = cython.declare(Slice[16])

# A short key with its quotes and colon fits one word, which finds its field in one step.
Shortcut = cython.struct(word=uint64_t, mask=uint64_t, field=cython.int, colon=cython.int)
shortcuts = cython.declare(Shortcut[256])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def shortcut_slot(word: uint64_t) -> uint32_t:
    return cython.cast(uint32_t, word * 0x1E3779B1) >> 24


@cython.cfunc
def index_keys() -> cython.int:
    for slot in range(256):
        shortcuts[slot] = Shortcut(1, 0, IGNORED, 0)  # matches nothing
    key: bytes
    for index, key in enumerate(KEYS):
        names[index] = Slice(key, len(key))
    for key in [b"bp", b"tts", b"tdur", *KEYS]:
        written = b'"' + key + b'":'
        if len(written) <= 8:
            word: uint64_t = int.from_bytes(written, "little")
            mask: uint64_t = int.from_bytes(b"\xff" * len(written), "little")
            field: cython.int = field_for(Slice(key, len(key)))
            shortcuts[shortcut_slot(word)] = Shortcut(word, mask, field, len(written) - 1)
    return 0


index_keys()


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def fail(parser: cython.pointer[Parser], p: Bytes) -> Bytes:
    parser.failed_at = p
    return cython.NULL


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_space(p: Bytes) -> Bytes:
    if p[0] > 32:
        return p
    if p[0] == b" " and p[1] > 32:
        return p + 1
    ones: uint64_t = 0x0101010101010101
    word: uint64_t = 0
    while p[0] in b" \n\r\t":
        memcpy(cython.address(word), p + 1, 8)
        word ^= ones * 0x20
        p += 1 + (trailing_zeros(word) >> 3) if word else 9
    return p


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_digits(p: Bytes) -> Bytes:
    ones: uint64_t = 0x0101010101010101
    word: uint64_t = 0
    while True:
        memcpy(cython.address(word), p, 8)
        word ^= ones * 0x30
        other: uint64_t = (word | (word + ones * 0x76)) & ones * 0x80
        if other:
            return p + (trailing_zeros(other) >> 3)
        p += 8


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_plain(p: Bytes) -> Bytes:
    """Advance to the first quote, backslash, control or non-ASCII byte, eight at a time."""
    ones: uint64_t = 0x0101010101010101
    word: uint64_t = 0
    while True:
        memcpy(cython.address(word), p, 8)
        # XOR with 2 puts the quote just above the controls, so one comparison finds them all.
        special: uint64_t = ((word ^ ones * 2) - ones * 0x21) | ((word ^ ones * 0x5C) - ones)
        special = (special | word) & ones * 0x80
        if special:
            return p + (trailing_zeros(special) >> 3)
        p += 8


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def code_unit(p: Bytes) -> cython.int:
    """The value of the `\\uXXXX` at `p`, or -1."""
    if p[0] != b"\\" or p[1] != b"u":
        return -1
    value: cython.int = 0
    index: cython.int
    for index in range(2, 6):
        letter: cython.int = p[index] | 0x20
        if b"0" <= p[index] <= b"9":
            value = value * 16 + p[index] - 48
        elif 97 <= letter <= 102:
            value = value * 16 + letter - 87
        else:
            return -1
    return value


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def special_size(p: Bytes) -> cython.int:
    """The length of the escape or UTF-8 sequence at `p`, or 0 if it is not valid."""
    lead: uint8_t = p[0]
    if lead == b"\\":
        if p[1] in b'"\\/bfnrt':
            return 2
        unit: cython.int = code_unit(p)
        if 0xD800 <= unit < 0xDC00:
            return 12 if 0xDC00 <= code_unit(p + 6) < 0xE000 else 0
        return 0 if unit < 0 or 0xDC00 <= unit < 0xE000 else 6
    if lead < 0xC2 or lead > 0xF4 or p[1] & 0xC0 != 0x80:
        return 0
    if lead < 0xE0:
        return 2
    if p[2] & 0xC0 != 0x80 or (lead == 0xE0 and p[1] < 0xA0) or (lead == 0xED and p[1] > 0x9F):
        return 0
    if lead < 0xF0:
        return 3
    if p[3] & 0xC0 != 0x80 or (lead == 0xF0 and p[1] < 0x90) or (lead == 0xF4 and p[1] > 0x8F):
        return 0
    return 4


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_string(parser: cython.pointer[Parser], p: Bytes) -> Bytes:
    """Skip the rest of a string whose opening quote is before `p`."""
    p = skip_plain(p)
    while p[0] != b'"':
        size: cython.int = 2 if p[0] == b"\\" and p[1] in b'nr"' else special_size(p)
        if size == 0:
            return fail(parser, p)
        p = skip_plain(p + size)
    return p + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def skip_bare(parser: cython.pointer[Parser], p: Bytes) -> Bytes:
    """Skip a number, `true`, `false` or `null`."""
    start: Bytes = p + (p[0] == b"-")
    end: Bytes = skip_digits(start)
    if end == start:
        if memcmp(p, b"true", 4) == 0 or memcmp(p, b"null", 4) == 0:
            return p + 4
        return p + 5 if memcmp(p, b"false", 5) == 0 else fail(parser, p)
    if start[0] == b"0" and end > start + 1:
        return fail(parser, start)
    if end[0] == b".":
        start = end + 1
        end = skip_digits(start)
    if end > start and end[0] in b"eE":
        start = end + 1 + (end[1] in b"+-")
        end = skip_digits(start)
    return end if end > start else fail(parser, end)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def unescape(p: Bytes, end: Bytes, out: cython.pointer[uint8_t]) -> cython.pointer[uint8_t]:
    """Decode a string's content that is known to be valid."""
    while p < end:
        if p[0] != b"\\":
            out[0] = p[0]
            p += 1
            out += 1
        elif p[1] != b"u":
            escaped: uint8_t = p[1]
            if escaped in b"bfn":
                escaped = 8 if escaped == b"b" else 12 if escaped == b"f" else 10
            elif escaped in b"rt":
                escaped = 13 if escaped == b"r" else 9
            out[0] = escaped
            p += 2
            out += 1
        else:
            code: uint32_t = code_unit(p)
            p += 6
            if 0xD800 <= code < 0xDC00:
                code = 0x10000 + ((code - 0xD800) << 10) + code_unit(p) - 0xDC00
                p += 6
            more: cython.int = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            out[0] = code if more == 0 else (0xFF80 >> more & 0xFF) | code >> 6 * more
            out += 1
            while more:
                more -= 1
                out[0] = 0x80 | (code >> 6 * more & 0x3F)
                out += 1
    return out


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def copy(out: cython.pointer[uint8_t], start: Bytes, end: Bytes) -> cython.pointer[uint8_t]:
    if end - start <= 32:  # a fixed size is two moves; the padding takes the excess
        memcpy(out, start, 32)
    else:
        memcpy(out, start, end - start)
    return out + (end - start)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_correlation(key: Bytes, size: cython.Py_ssize_t) -> cython.bint:
    if size == 13:
        return memcmp(key, b'"correlation"', 13) == 0
    if size == 15:
        return memcmp(key, b'"connection_id"', 15) == 0
    return size == 16 and memcmp(key, b'"correlation_id"', 16) == 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def copy_value(parser: cython.pointer[Parser], p: Bytes) -> Bytes:
    """Check any value and copy it to the scratch, without the spaces between its tokens."""
    outer = cython.declare(uint8_t[MAX_NESTING])
    closer: uint8_t = 0
    depth: cython.int = 0
    out: cython.pointer[uint8_t] = parser.out
    end: Bytes
    while True:
        if closer == b"}":
            end = skip_string(parser, p + 1) if p[0] == b'"' else fail(parser, p)
            if end == cython.NULL:
                return end
            out = copy(out, p, end)
            if depth == 1 and is_correlation(p, end - p):
                parser.correlation = out + 1
            p = skip_space(end)
            if p[0] != b":":
                return fail(parser, p)
            out[0] = b":"
            out += 1
            p = skip_space(p + 1)
        if p[0] in b"{[":
            if depth == MAX_NESTING:
                return fail(parser, p)
            outer[depth] = closer
            depth += 1
            closer = p[0] + 2
            out[0] = p[0]
            out += 1
            p = skip_space(p + 1)
            if p[0] != closer:
                continue
        else:
            end = skip_string(parser, p + 1) if p[0] == b'"' else skip_bare(parser, p)
            if end == cython.NULL:
                return end
            out = copy(out, p, end)
            p = skip_space(end)
        while depth and p[0] == closer:
            out[0] = closer
            out += 1
            depth -= 1
            closer = outer[depth]
            p = skip_space(p + 1)
        if depth == 0:
            parser.out = out
            return p
        if p[0] != b",":
            return fail(parser, p)
        out[0] = b","
        out += 1
        p = skip_space(p + 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_value(parser: cython.pointer[Parser], p: Bytes, value: cython.pointer[Slice]) -> Bytes:
    end: Bytes
    if p[0] == b'"':
        end = skip_plain(p + 1)
        if end[0] == b'"':
            value[0] = Slice(p + 1, end - p - 1)
            return end + 1
        end = skip_string(parser, end)
        if end != cython.NULL:
            value.start = parser.out
            parser.out = unescape(p + 1, end - 1, parser.out)
            value.size = parser.out - value.start
    elif p[0] in b"{[":
        value.start = parser.out
        end = copy_value(parser, p)
        value.size = parser.out - value.start
    else:
        end = skip_bare(parser, p)
        if end != cython.NULL:
            value[0] = Slice(cython.NULL, 0) if p[0] == b"n" else Slice(p, end - p)
            if value.size > 2 and memcmp(end - 2, b".0", 2) == 0:  # so that 7.0 is the id 7
                value.size -= 2
    return end


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def parse_value(parser: cython.pointer[Parser], p: Bytes, value: cython.pointer[Slice]) -> Bytes:
    return read_value(parser, p, value)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def field_for(key: Slice) -> cython.int:
    index: cython.int
    for index in range(IGNORED):
        if key.size == names[index].size and memcmp(key.start, names[index].start, key.size) == 0:
            return index
    return IGNORED


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def parse_event(parser: cython.pointer[Parser], p: Bytes, fields: cython.pointer[Fields]) -> Bytes:
    """Parse the object that opens at `p`. `args` stays JSON, whatever its type."""
    # One by one, because a `memset` of this size takes a tenth of the time for an event.
    fields.ph.size = fields.name.size = fields.cat.size = fields.pid.size = fields.tid.size = 0
    fields.ts.size = fields.dur.size = fields.id.size = fields.id2.size = fields.args.size = 0
    fields.scope.size = fields.bind_id.size = fields.flow_in.size = fields.flow_out.size = 0
    fields.correlation = cython.NULL
    parser.out = parser.scratch
    key = cython.declare(Slice)
    word: uint64_t = 0
    p = skip_space(p + 1)
    fields.is_empty = p[0] == b"}"
    if fields.is_empty:
        return p + 1
    while True:
        memcpy(cython.address(word), p, 8)
        shortcut: cython.pointer[Shortcut] = shortcuts + shortcut_slot(word)
        field: cython.pointer[Slice] = cython.address(fields.ph)
        if word & shortcut.mask == shortcut.word:
            field += shortcut.field
            p += shortcut.colon
        else:
            p = parse_value(parser, p, cython.address(key)) if p[0] == b'"' else fail(parser, p)
            if p == cython.NULL:
                return p
            p = skip_space(p)
            if p[0] != b":":
                return fail(parser, p)
            field += field_for(key)
        p = skip_space(p + 1)
        if field == cython.address(fields.args) and p[0] != b"n":
            parser.correlation = cython.NULL
            field.start = parser.out
            p = copy_value(parser, p)
            field.size = parser.out - field.start
            fields.correlation = parser.correlation
        else:
            p = read_value(parser, p, field)
        if p == cython.NULL:
            return p
        p = skip_space(p)
        if p[0] == b"}":
            return p + 1
        if p[0] != b",":
            return fail(parser, p)
        p = skip_space(p + 1)
