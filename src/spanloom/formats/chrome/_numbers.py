"""Decimal text to numbers. No time passes through a float."""

import cython
from cython.cimports.libc.stdint import INT64_MAX, int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.model._columns import ABSENT, Bytes, Slice


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def read_digits(p: Bytes, end: Bytes, number: cython.pointer[uint64_t]) -> Bytes:
    """Append the digits at `p` to `number`, which wraps past 19 of them."""
    ones: uint64_t = 0x0101010101010101
    pairs: uint64_t = 0x00FF00FF00FF00FF
    quads: uint64_t = 0x0000FFFF0000FFFF
    word: uint64_t = 0
    while p + 8 <= end:
        memcpy(cython.address(word), p, 8)
        word -= ones * 0x30
        if (word | (word + ones * 0x76)) & ones * 0x80:
            break
        word = (word * 10 + (word >> 8)) & pairs
        word = (word * 100 + (word >> 16)) & quads
        number[0] = number[0] * 100000000 + ((word * 10000 + (word >> 32)) & 0xFFFFFFF)
        p += 8
    while p < end and b"0" <= p[0] <= b"9":
        number[0] = number[0] * 10 + (p[0] - 48)
        p += 1
    return p


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def scaled(digits: Bytes, end: Bytes, kept: int64_t) -> int64_t:
    """The first `kept` digits, padded with zeros, rounded half to even. A point is passed over."""
    number: uint64_t = 0
    first_dropped: uint8_t = 0
    more_dropped: cython.bint = False
    while digits < end or (kept > 0 and number):
        digit: uint8_t = 0
        if digits < end:
            digit = digits[0] - 48
            digits += 1
            if digit > 9:
                continue
        if kept > 0:
            if number > cython.cast(uint64_t, INT64_MAX // 10):
                return ABSENT
            number = number * 10 + digit
        elif kept == 0:
            first_dropped = digit
        elif digit:
            more_dropped = True
        kept -= 1
    if first_dropped > 5 or (first_dropped == 5 and (more_dropped or number & 1)):
        number += 1
    return ABSENT if number >> 63 else cython.cast(int64_t, number)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def nanoseconds(microseconds: Slice) -> int64_t:
    """ABSENT if the text is no number, or the result does not fit."""
    if microseconds.size == 0:
        return ABSENT
    end: Bytes = microseconds.start + microseconds.size
    digits: Bytes = microseconds.start + (microseconds.start[0] in b"+-")
    number: uint64_t = 0
    p: Bytes = read_digits(digits, end, cython.address(number))
    whole: int64_t = p - digits
    decimals: int64_t = 0
    if p < end and p[0] == b".":
        p = read_digits(p + 1, end, cython.address(number))
        decimals = p - digits - whole - 1
    if whole + decimals == 0:
        return ABSENT
    result: int64_t
    if p == end and whole <= 16 and decimals <= 3:
        number *= 1 if decimals == 3 else 10 if decimals == 2 else 100 if decimals == 1 else 1000
        result = ABSENT if number >> 63 else cython.cast(int64_t, number)
    else:
        exponent: int64_t = 0
        if p < end:
            if p[0] not in b"eE" or p + 1 == end:
                return ABSENT
            power: Bytes = p + 1 + (p[1] in b"+-")
            number = 0
            if not 0 < end - power < 19 or read_digits(power, end, cython.address(number)) != end:
                return ABSENT
            exponent = -cython.cast(int64_t, number) if p[1] == b"-" else number
        result = scaled(digits, p, whole + exponent + 3)
    return -result if microseconds.start[0] == b"-" and result != ABSENT else result


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def whole_number(p: Bytes) -> int64_t:
    """The JSON value at `p` if it is a whole number from 0 up, quoted or not; else ABSENT."""
    if p == cython.NULL:
        return ABSENT
    quoted: cython.bint = p[0] == b'"'
    p += quoted
    number: uint64_t = 0
    end: Bytes = read_digits(p, p + 19, cython.address(number))
    if end[0] == b"." and end[1] == b"0":
        end += 2
    if end == p or number >> 63 or not (end[0] == b'"' if quoted else end[0] in b",}"):
        return ABSENT
    return number


@cython.cfunc
@cython.with_gil
@cython.exceptval(-1, check=False)
def any_real_number(text: Slice, value: cython.p_double) -> cython.int:
    written = cython.cast(cython.p_char, text.start)[: text.size]
    try:
        value[0] = written == b"true" if written in (b"true", b"false") else float(written)
    except ValueError:
        return 0
    return 1


def real_number(text: Slice, value: cython.p_double) -> cython.int:
    """Set `value` and return 1, or return 0 if the text is no number."""
    if text.size == 0:
        return 0
    end: Bytes = text.start + text.size
    p: Bytes = text.start + (text.start[0] == b"-")
    number: uint64_t = 0
    point: Bytes = read_digits(p, end, cython.address(number))
    if point > p and text.size < 20:
        divisor: cython.double = 1
        p = point
        if p < end and p[0] == b".":
            p = read_digits(p + 1, end, cython.address(number))
            for _ in range(p - point - 1):
                divisor *= 10
        if p == end and number >> 53 == 0:  # both are exact, so the quotient rounds once
            value[0] = number / (-divisor if text.start[0] == b"-" else divisor)
            return 1
    return any_real_number(text, value)
