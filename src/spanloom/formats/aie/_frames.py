"""Each trace unit's frames, as spans.

A unit is one module of one tile. Its lanes are its eight slots, and then what follows from them:
the time traced, the functions, and the stretches between two kinds of pulse.
"""

from functools import partial

import cython
from cython.cimports.libc.stdint import int64_t, uint8_t, uint32_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.formats.aie._calls import Call, Calls
from cython.cimports.spanloom.formats.aie._packets import Packets
from cython.cimports.spanloom.formats.aie.lanes import (
    CALL_LANE,
    EVENT_PC,
    EVENT_TIME,
    FIRST_PAIR_LANE,
    LANES,
    MOST_ADDRESSES,
    MOST_HOLES,
    MOST_PAIRS,
    MOST_UNNAMED_CALLS,
    MOST_WORDS_BEFORE_START,
    NOT_STARTED,
    SYNC_CYCLES,
    WINDOW_LANE,
)
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    CATEGORY,
    FIRST,
    NAME,
    SECOND,
    TIME,
    TRACK,
    Events,
    Memory,
    Slice,
)
from cython.cimports.spanloom.model._printing import put_number

WINDOW, FUNCTIONS, PAIRS = WINDOW_LANE, CALL_LANE, FIRST_PAIR_LANE

Lane = cython.struct(track=int64_t, name=int64_t, category=int64_t, since=int64_t)

# By a frame's first byte, in fours. Those that cannot be within a word are too long for one.
SIZES = cython.declare(
    uint8_t[64], [1] * 32 + [2] * 8 + [3] * 8 + [2] * 4 + [3, 4, 2, 4] + [1] * 4 + [9, 9, 9, 1]
)


@cython.final
@cython.cclass
class Unit:
    key = cython.declare(int64_t, visibility="readonly")  # the device, then its header's address
    mode = cython.declare(cython.int, visibility="readonly")
    start_timer = cython.declare(int64_t, visibility="readonly")
    overruns = cython.declare(int64_t, visibility="readonly")
    has_stop = cython.declare(cython.bint, visibility="readonly")
    is_unaligned = cython.declare(cython.bint, visibility="readonly")
    counts = cython.declare(dict, visibility="readonly")  # of each event-PC frame

    cursor: int64_t  # the first cycle not yet described
    shift: int64_t  # from the timer to the cursor, in a later run
    run_start: int64_t
    start_word: uint32_t  # 0 unless a Start waits for its second word
    active: cython.int
    frame: uint32_t  # what a Repeat repeats: a mask, and a gap that is -1 if there is none
    gap: int64_t
    lanes: Lane[LANES]
    origin_cycle: int64_t
    origin_ns: int64_t
    cycle_ns: cython.double

    pulses: cython.int  # the slots that begin or end something
    heartbeats: cython.int
    call_mask: cython.int
    return_mask: cython.int
    beginners: cython.int[MOST_PAIRS]
    enders: cython.int[MOST_PAIRS]
    is_in_doubt: cython.bint
    calls: Calls
    before_start: Memory

    def __init__(self, key: int) -> None:
        self.key, self.mode, self.gap, self.counts = key, NOT_STARTED, -1, {}
        self.calls, self.before_start = Calls(), Memory()
        lane: cython.int
        for lane in range(LANES):
            self.lanes[lane] = Lane(-1, 0, 0, -1)

    @property
    def length_cycles(self) -> int:
        return self.cursor - self.start_timer

    def describe(self, calls: int, returns: int, pairs: object, heartbeats: int) -> None:
        """All are masks of slots."""
        self.call_mask, self.return_mask, self.pulses = calls, returns, calls | returns
        self.heartbeats = heartbeats
        for at, (beginner, ender) in enumerate(pairs[:MOST_PAIRS]):
            self.beginners[at], self.enders[at] = beginner, ender
            self.pulses |= beginner | ender

    def place(self, cycle: int, time_ns: int, cycle_ns: float) -> None:
        self.origin_cycle, self.origin_ns, self.cycle_ns = cycle, time_ns, cycle_ns

    @cython.ccall
    @cython.exceptval(check=False)
    def time_of(self, cycle: int64_t) -> int64_t:
        if self.cycle_ns == 1:
            return self.origin_ns + cycle - self.origin_cycle
        exact: cython.double = max(-4e18, min((cycle - self.origin_cycle) * self.cycle_ns, 4e18))
        return self.origin_ns + cython.cast(int64_t, exact + (0.5 if exact > 0 else -0.5))


@cython.final
@cython.cclass
class Decoder:
    """`reader` has `begin(unit)`, `lane(unit, lane)` and `function(unit, called, returned)`."""

    spans = cython.declare(Events, visibility="readonly")
    units = cython.declare(dict, visibility="readonly")
    holes = cython.declare(list, visibility="readonly")
    device = cython.declare(int64_t, visibility="public")
    damaged = cython.declare(int64_t, visibility="readonly")
    skipped = cython.declare(int64_t, visibility="readonly")  # words before a unit's first Start
    joined = cython.declare(int64_t, visibility="readonly")
    cut = cython.declare(int64_t, visibility="readonly")
    reader: object
    count: int64_t
    unnamed_calls: int64_t
    replaying: Unit
    replayed: cython.Py_ssize_t
    dropped: int64_t

    def __init__(self, reader: object) -> None:
        self.reader, self.spans, self.units, self.holes = reader, Events(), {}, []

    def decode(self, packets: Packets, most_spans: int64_t) -> bool:
        """Whether it stopped because `spans` is full. Two bytes can be thousands of them."""
        self.count = 0
        unit: Unit = None
        while self.replay(most_spans) and self.count < most_spans and packets.advance():
            if packets.dropped != self.dropped:  # they may have been any unit's
                self.dropped = packets.dropped
                for unit in self.units.values():
                    unit.is_in_doubt |= self.dropped > 0
            key: int64_t = self.device << 32 | packets.header & 0x0FFF7000
            if unit is None or unit.key != key:
                unit = self.units.get(key)
                if unit is None:
                    self.units[key] = unit = Unit(key)
            lacking: cython.int = packets.lacks_words * (7 - packets.size)
            at: cython.int
            for at in range(packets.size + 1):
                if lacking and unit.start_word:  # one writer omits zeros, and a timer can be 0
                    lacking -= 1
                    self.take(unit, 0)
                if at < packets.kept or (at < packets.size and unit.start_word):
                    self.take(unit, packets.payload[at])
            self.damaged += lacking
            unit.is_in_doubt |= lacking > 0
            if unit.before_start.size > 4 * MOST_WORDS_BEFORE_START:
                self.do_without_start(unit)
        return self.count >= most_spans

    def finish(self, most_spans: int64_t) -> bool:
        """As `decode`, once there are no more packets."""
        self.count = 0
        unit: Unit
        for unit in self.units.values():
            if self.replaying is None and unit.before_start.size:
                self.do_without_start(unit)
            if not self.replay(most_spans):
                return True
        for unit in self.units.values():
            self.interrupt(unit)
        return False

    def name_functions(self, has_ended: cython.bint) -> None:
        """Add the spans of the calls whose names are known by now."""
        is_forced: cython.bint = has_ended or self.unnamed_calls > MOST_UNNAMED_CALLS
        unit: Unit
        for unit in self.units.values() if self.unnamed_calls else ():
            core: Unit = self.units.get(unit.key & ~0x7000, unit)
            count = unit.calls.name(core.calls, is_forced, partial(self.reader.function, unit))
            calls = cython.cast(cython.pointer[Call], unit.calls.ended.data)
            at: cython.Py_ssize_t
            for at in range(count):
                self.add(unit, CALL_LANE, calls[at].start, calls[at].end)[NAME] = calls[at].name
            unit.calls.forget(count)
            self.unnamed_calls -= count

    @cython.cfunc
    def do_without_start(self, unit: Unit) -> cython.int:
        if unit.key & 0x7000 == 0:  # a core's frames mean nothing until its mode is known
            self.skipped += unit.before_start.size // 4
            unit.before_start.size = 0
            return 0
        unit.mode, unit.is_unaligned, unit.is_in_doubt = EVENT_TIME, True, True
        unit.lanes[WINDOW_LANE].since = 0
        self.reader.begin(unit)
        self.replaying, self.replayed = unit, 0
        return 0

    @cython.cfunc
    def replay(self, most_spans: int64_t) -> cython.bint:
        """Whether all that was put by has been decoded."""
        unit: Unit = self.replaying
        if unit is None:
            return True
        while self.replayed < unit.before_start.size // 4:
            if self.count >= most_spans:
                return False
            self.take(
                unit, cython.cast(cython.pointer[uint32_t], unit.before_start.data)[self.replayed]
            )
            self.replayed += 1
        unit.before_start, self.replaying = Memory(), None
        return True

    @cython.cfunc
    def take(self, unit: Unit, word: uint32_t) -> cython.int:
        if unit.start_word:
            return self.start(unit, word)
        if unit.mode > EVENT_PC:
            return 0
        if word >> 27 == 0x1E:
            mode: cython.int = word >> 24 & 3
            if mode == EVENT_TIME or (mode == EVENT_PC and unit.key & 0x7000 == 0):
                unit.start_word = word
                return 0
            if unit.mode == NOT_STARTED:
                unit.mode, unit.before_start = 2 + (mode & 1), Memory()
                return 0
        if unit.mode == NOT_STARTED:
            cython.cast(cython.pointer[uint32_t], unit.before_start.extend(4))[0] = word
            return 0
        left: cython.int = 4
        while left:
            first: uint32_t = word >> 24
            size: cython.int = SIZES[first >> 2]
            if unit.mode == EVENT_PC and first < 0xD8:
                size = 4 if first >> 2 == 0x31 else 9
            if size > left or 0xFC <= first < 0xFE:
                self.damaged += 1
                unit.gap, unit.is_in_doubt = -1, True
                return 0
            frame: uint32_t = word >> 8 * (4 - size)
            word, left = word << 8 * size if size < 4 else 0, left - size
            if first < 0xD8:
                if unit.mode == EVENT_PC:
                    unit.frame, unit.gap = frame, 0
                elif first < 0x80:
                    unit.frame, unit.gap = 1 << (frame >> 4), frame & 15
                else:
                    bits: cython.int = (
                        4 if first >> 4 == 12 else 8 * size - (14 if first >= 0xC0 else 6)
                    )
                    unit.gap, frame = frame & (1 << bits) - 1, frame >> bits
                    unit.frame = frame & 255 if first >= 0xC0 else 1 << (frame & 7)
                self.apply(unit, 1)
            elif first < 0xDC:
                self.apply(unit, frame & 1023)
            elif first < 0xE0:
                self.stop(unit, frame & 0x3FFFF)
            elif first < 0xF0:
                self.apply(unit, frame & 15)
            elif first == 0xFF and unit.mode == EVENT_TIME:
                unit.frame, unit.gap = 0, SYNC_CYCLES - 1  # as a cycle with nothing active
                self.apply(unit, 1)
        return 0

    @cython.cfunc
    def start(self, unit: Unit, word: uint32_t) -> cython.int:
        timer: int64_t = cython.cast(int64_t, unit.start_word & 0xFFFFFF) << 32 | word
        is_overrun: cython.bint = unit.start_word >> 26 & 1
        is_first: cython.bint = unit.mode == NOT_STARTED
        self.interrupt(unit)
        before: int64_t = unit.cursor
        is_timed: cython.bint = unit.mode == EVENT_TIME
        unit.mode, unit.start_word, unit.gap = unit.start_word >> 24 & 3, 0, -1
        unit.has_stop = False
        unit.overruns += is_overrun
        unit.is_in_doubt |= is_overrun or unit.before_start.size > 0
        if is_first:
            unit.cursor = unit.start_timer = unit.run_start = timer
            self.skipped += unit.before_start.size // 4
            unit.before_start = Memory()
            self.reader.begin(unit)
        elif not is_timed or before >> 60:  # the last keeps made-up timers from overflowing
            pass
        elif timer + unit.shift >= before:
            unit.cursor = timer + unit.shift
        elif is_overrun and unit.run_start + timer >= before:  # the timer was reset at the start
            unit.cursor, unit.shift = unit.run_start + timer, unit.run_start
        else:
            unit.shift, unit.run_start = before - timer, before
            self.joined += 1
        if is_overrun and is_timed and len(self.holes) < MOST_HOLES:
            self.holes.append((unit, before, unit.cursor))
        unit.lanes[WINDOW_LANE].since = unit.cursor if unit.mode == EVENT_TIME else -1
        return 0

    @cython.cfunc
    def stop(self, unit: Unit, gap: int64_t) -> cython.int:
        if gap and unit.mode == EVENT_TIME:
            self.close(unit, unit.active, False)
            unit.cursor += gap
        self.interrupt(unit)
        unit.has_stop = True
        return 0

    @cython.cfunc
    def interrupt(self, unit: Unit) -> cython.int:
        """What is open has no known end."""
        self.close(unit, unit.active, True)
        lane: cython.int
        for lane in range(WINDOW_LANE, LANES):
            if unit.lanes[lane].since >= 0:
                end: int64_t = unit.cursor if lane == WINDOW_LANE else -1
                self.add(unit, lane, unit.lanes[lane].since, end)
                unit.lanes[lane].since = -1
        return self.count_calls(unit.calls.abandon())

    @cython.cfunc
    @cython.inline
    def apply(self, unit: Unit, times: cython.int) -> cython.int:
        if unit.gap < 0 or not times:
            return 0
        if unit.mode == EVENT_PC:
            return self.count_addresses(unit, times)
        mask: cython.int = unit.frame
        while times:
            if unit.active & ~(0 if unit.gap else mask):
                self.close(unit, unit.active & ~(0 if unit.gap else mask), False)
            unit.cursor += unit.gap
            opened: cython.int = mask & ~unit.active
            unit.active = mask
            if opened & unit.pulses:
                self.pulse(unit, opened)
            slot: cython.int = 0
            while opened:
                if opened & 1:
                    unit.lanes[slot].since = unit.cursor
                opened, slot = opened >> 1, slot + 1
            if not unit.gap or not mask:
                unit.cursor += times + (times - 1) * unit.gap
                return 0
            unit.cursor += 1
            times -= 1
        return 0

    @cython.cfunc
    def close(self, unit: Unit, mask: cython.int, is_cut: cython.bint) -> cython.int:
        unit.active &= ~mask
        mask &= ~unit.heartbeats
        slot: cython.int = 0
        while mask:
            if mask & 1:
                row = self.add(unit, slot, unit.lanes[slot].since, unit.cursor)
                if is_cut:
                    self.cut += 1
                    row[SECOND] = -self.cut
            mask, slot = mask >> 1, slot + 1
        return 0

    @cython.cfunc
    def pulse(self, unit: Unit, opened: cython.int) -> cython.int:
        pair: cython.int
        for pair in range(MOST_PAIRS):
            lane: cython.pointer[Lane] = cython.address(unit.lanes[FIRST_PAIR_LANE + pair])
            if opened & unit.enders[pair] and lane.since >= 0:
                self.add(unit, FIRST_PAIR_LANE + pair, lane.since, unit.cursor)
                lane.since = -1
            if opened & unit.beginners[pair] and lane.since < 0:
                lane.since = unit.cursor
        if opened & unit.return_mask:
            self.count_calls(unit.calls.leave(unit.cursor, unit.is_in_doubt))
        if opened & unit.call_mask:
            self.count_calls(unit.calls.enter(unit.cursor, unit.is_in_doubt))
        return 0

    @cython.cfunc
    def count_calls(self, ended: cython.int) -> cython.int:
        self.unnamed_calls += ended
        self.count += ended
        return 0

    @cython.cfunc
    def count_addresses(self, unit: Unit, times: cython.int) -> cython.int:
        frame = unit.frame & 0x3FFFFFF
        if frame in unit.counts or len(unit.counts) < MOST_ADDRESSES // 16:
            unit.counts[frame] = unit.counts.get(frame, 0) + times
        else:
            self.damaged += 1
        unit.is_in_doubt |= not unit.calls.has_room()
        if unit.is_in_doubt or not unit.frame >> 18 & (unit.call_mask | unit.return_mask):
            return 0
        return unit.calls.note(unit.frame & 0x3FFFF, unit.frame >> 18 & unit.call_mask != 0, times)

    @cython.cfunc
    def add(
        self, unit: Unit, number: cython.int, start: int64_t, end: int64_t
    ) -> cython.pointer[int64_t]:
        """An `end` of -1 is unknown."""
        lane: cython.pointer[Lane] = cython.address(unit.lanes[number])
        if lane.track < 0:
            lane.track, lane.name, lane.category = self.reader.lane(unit, number)
        row: cython.pointer[int64_t] = self.spans.rows.add()
        row[TRACK], row[NAME], row[CATEGORY] = lane.track, lane.name, lane.category
        row[TIME], row[SECOND] = unit.time_of(start), ABSENT
        row[FIRST] = unit.time_of(end) - row[TIME] if end >= 0 else ABSENT
        args = cython.declare(uint8_t[64])
        memcpy(args, b'{"cycle":', 9)
        at: cython.pointer[uint8_t] = put_number(cython.address(args[9]), start)
        if end >= 0:
            memcpy(at, b',"cycles":', 10)
            at = put_number(at + 10, end - start)
        at[0] = 125
        self.spans.text.add(Slice(cython.address(args[0]), at + 1 - cython.address(args[0])))
        self.count += 1
        return row
