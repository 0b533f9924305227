"""A tile's function calls. One unit times them, and its core traces their addresses.

Methods that end calls give how many.
"""

from __future__ import annotations

import cython
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.libc.string import memmove
from cython.cimports.spanloom.formats.aie._calls import Call
from cython.cimports.spanloom.formats.aie.lanes import DEEPEST_CALL, MOST_ADDRESSES
from cython.cimports.spanloom.model._columns import Memory


class Calls:
    def __init__(self) -> None:
        self.stack, self.ended = Memory(), Memory()
        self.call_addresses, self.return_addresses = Memory(), Memory()

    def enter(self, cycle: int64_t, is_in_doubt: cython.bint) -> cython.int:
        misses_returns: cython.bint = self.stack.size == DEEPEST_CALL * cython.sizeof(Call)
        count: cython.int = self.abandon() if misses_returns else 0
        call = cython.cast(cython.pointer[Call], self.stack.extend(cython.sizeof(Call)))
        call[0] = Call(cycle, -1, -1 if is_in_doubt else self.entered, -1, 0)
        self.entered += 1
        return count

    def leave(self, cycle: int64_t, is_in_doubt: cython.bint) -> cython.int:
        self.left += 1
        return self.end(cycle, -1 if is_in_doubt else self.left - 1) if self.stack.size else 0

    def abandon(self) -> cython.int:
        """Those that are open have no known end."""
        count: cython.int = 0
        while self.stack.size:
            count += self.end(-1, -1)
        return count

    def end(self, cycle: int64_t, number: int64_t) -> cython.int:
        self.stack.size -= cython.sizeof(Call)
        call = cython.cast(cython.pointer[Call], self.ended.extend(cython.sizeof(Call)))
        call[0] = cython.cast(cython.pointer[Call], self.stack.data + self.stack.size)[0]
        call.end, call.left = cycle, number
        return 1

    def has_room(self) -> cython.bint:
        """For more addresses."""
        return self.call_addresses.size + self.return_addresses.size <= MOST_ADDRESSES * 4

    def note(self, address: uint32_t, is_call: cython.bint, times: cython.int) -> cython.int:
        addresses: Memory = self.call_addresses if is_call else self.return_addresses
        added = cython.cast(cython.pointer[uint32_t], addresses.extend(4 * times))
        at: cython.int
        for at in range(times):
            added[at] = address
        return 0

    def name(self, core: Calls, is_forced: cython.bint, name_of: object) -> cython.Py_ssize_t:
        """Names the first of `ended` whose addresses have come, and gives how many.

        The k-th call whose address `core` traced is the k-th that was timed.
        """
        calls = cython.cast(cython.pointer[Call], self.ended.data)
        count: cython.Py_ssize_t = self.ended.size // cython.sizeof(Call)
        at: cython.Py_ssize_t = 0
        names: dict = {}
        while at < count and (is_forced or calls[at].left < core.return_addresses.size // 4):
            called: int64_t = address_at(core.call_addresses, calls[at].entered)
            returned: int64_t = address_at(core.return_addresses, calls[at].left)
            both: int64_t = (called + 1) << 32 | returned + 1
            if both not in names:
                names[both] = name_of(called, returned)
            calls[at].name = names[both]
            at += 1
        return at

    def forget(self, count: cython.Py_ssize_t) -> cython.void:
        """The first of `ended`."""
        if count:
            self.ended.size -= count * cython.sizeof(Call)
            memmove(self.ended.data, self.ended.data + count * cython.sizeof(Call), self.ended.size)


@cython.cfunc
@cython.exceptval(check=False)
def address_at(addresses: Memory, number: int64_t) -> int64_t:
    if 0 <= number < addresses.size // 4:
        return cython.cast(cython.pointer[uint32_t], addresses.data)[number]
    return -1
