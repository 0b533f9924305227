"""Integers as decimal text. Each function needs room for 21 bytes, and gives where it ended."""

import cython
from cython.cimports.libc.stdint import int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy

Out = cython.typedef(cython.pointer[uint8_t])
PAIRS = cython.declare(uint8_t[200], list(b"".join([b"%02d" % pair for pair in range(100)])))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_digits(out: Out, rest: uint64_t) -> Out:
    """`rest` is at most 2^63."""
    end: Out = out + 1
    power: uint64_t = 10
    while power <= rest:
        end, power = end + 1, power * 10
    at: Out = end
    while rest >= 10:
        at -= 2
        memcpy(at, PAIRS + 2 * (rest % 100), 2)
        rest //= 100
    if at > out:
        out[0] = 48 + rest
    return end


def put_number(out: Out, value: int64_t) -> Out:
    out[0] = 45
    return put_digits(out + (value < 0), -cython.cast(uint64_t, value) if value < 0 else value)


def put_thousandths(out: Out, value: int64_t) -> Out:
    """With three decimals, unless it is whole."""
    size: uint64_t = -cython.cast(uint64_t, value) if value < 0 else value
    out[0] = 45
    out = put_digits(out + (value < 0), size // 1000)
    if not size % 1000:
        return out
    out[0], out[1] = 46, 48 + size % 1000 // 100
    memcpy(out + 2, PAIRS + 2 * (size % 100), 2)
    return out + 4
