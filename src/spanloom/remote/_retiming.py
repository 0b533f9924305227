"""Move times onto another clock, along lines between knots. Order and nesting are kept."""

import cython
import pyarrow as pa
from cython.cimports.libc.math import floor
from cython.cimports.libc.stdint import int64_t
from cython.cimports.spanloom.model._columns import address_of, integers

Numbers = cython.typedef(cython.pointer[int64_t])


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def moved(time: int64_t, knots: Numbers, offsets: Numbers, last: cython.Py_ssize_t) -> int64_t:
    """Beyond the knots, the drift is that between the first and the last."""
    low: cython.Py_ssize_t = 0
    high: cython.Py_ssize_t = last
    while knots[0] <= time < knots[last] and high - low > 1:
        middle: cython.Py_ssize_t = (low + high) // 2
        if time < knots[middle]:
            high = middle
        else:
            low = middle
    slope: cython.double = offsets[high] - offsets[low]
    slope /= max(knots[high] - knots[low], 1)
    low = last if time >= knots[last] else low
    drift: int64_t = cython.cast(cython.longlong, floor(slope * (time - knots[low])))
    return time + offsets[low] + drift


def retimed(
    times: pa.Array, durations: pa.Array | None, knots: pa.Array, offsets: pa.Array
) -> pa.Array:
    """The new `times`, or if there are `durations`, the new ones of those."""
    column = times if durations is None else durations
    count: cython.Py_ssize_t = len(column)
    skipped: cython.Py_ssize_t = column.offset
    last: cython.Py_ssize_t = len(knots) - 1
    is_duration: cython.bint = durations is not None
    result = pa.allocate_buffer(8 * (skipped + count))
    target: Numbers = cython.cast(Numbers, address_of(result)) + skipped
    time, duration, xs, ys = integers(times), integers(column), integers(knots), integers(offsets)
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(count):
            target[row] = moved(time[row], xs, ys, last)
            if is_duration:
                target[row] = moved(time[row] + duration[row], xs, ys, last) - target[row]
    return pa.Array.from_buffers(pa.int64(), count, [column.buffers()[0], result], offset=skipped)
