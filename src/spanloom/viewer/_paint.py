"""What each pixel of a row shows, exactly, at a cost that follows the pixels and not the events.

Pixel `p` is the time from `start + p * duration / width` to where the next begins. A span holds
its start and not its end; one of no length holds its start. A pixel shows the longest that it
holds any of.

Trees are read a level at a time. Every node's longest span is painted first, and then a node is
opened only if one of its pixels still shows something shorter.
"""

import cython
import pyarrow as pa
from cython.cimports.libc.math import INFINITY, NAN, isfinite
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.spanloom.model._columns import Memory, address_of
from cython.cimports.spanloom.store._order import NAME_MASK, ROW_SHIFT, UNFINISHED, Event, end_of
from cython.cimports.spanloom.viewer._lanes import (
    BLOCK,
    FAN,
    Lanes,
    Longest,
    Node,
    Piece,
    Tree,
    Values,
    lay_out,
    value_of,
)

Numbers = cython.typedef(cython.pointer[int64_t])

# A pixel's byte is 0, or a colour with these flags.
EDGE = cython.declare(uint8_t, 64)
DIMMED = cython.declare(uint8_t, 128)
EDGE_PIXELS = cython.declare(cython.int, 3)
READ_BLOCKS = cython.declare(cython.int, 64)


@cython.final
@cython.cclass
class Painter:
    """`start + duration` must be a time, and both sizes at least 1."""

    start: int64_t
    end: int64_t
    width: cython.int
    scale: cython.double
    held: list
    floors: Numbers  # the time at each pixel's left edge, rounded down
    ceilings: Numbers  # and up
    best: cython.pointer[Longest]
    values: cython.pointer[Values]
    carried: cython.double
    opened: Memory
    to_open: Memory
    events: cython.pointer[Event]

    def __init__(self, start: int64_t, duration: uint64_t, width: cython.int) -> None:
        self.start, self.end, self.width = start, start + duration, width
        self.scale = width / cython.cast(cython.double, duration)
        self.held, self.opened, self.to_open = [], Memory(), Memory()
        self.floors = cython.cast(Numbers, self.allocate(8 * (width + 1)))
        self.ceilings = cython.cast(Numbers, self.allocate(8 * (width + 1)))
        self.best = cython.cast(cython.pointer[Longest], self.allocate(24 * width))
        self.values = cython.cast(cython.pointer[Values], self.allocate(24 * width))
        room: cython.p_void = self.allocate(READ_BLOCKS * BLOCK * cython.sizeof(Event))
        self.events = cython.cast(cython.pointer[Event], room)
        pixel: cython.int
        for pixel in range(width + 1):
            part: uint64_t = pixel * (duration % width)
            self.floors[pixel] = start + pixel * (duration // width) + part // width
            self.ceilings[pixel] = self.floors[pixel] + (part % width != 0)
        self.clear()

    @cython.cfunc
    def allocate(self, size: cython.Py_ssize_t) -> cython.p_void:
        memory = Memory()
        self.held.append(memory)
        return memory.extend(size)

    def clear(self) -> None:
        memset(self.best, 0xFF, self.width * cython.sizeof(Longest))

    def add(self, lanes: Lanes, group: int64_t, depth: int64_t) -> None:
        """Paint a lane of spans or marks over what is there."""
        piece: cython.pointer[Piece] = lanes.find(group, depth)
        end: cython.pointer[Piece] = lanes.find(group, depth + 1)
        tree = cython.declare(Tree)
        with cython.nogil:
            while piece < end and piece.first < self.end:
                if piece.end >= self.start:
                    lay_out(cython.address(tree), lanes.nodes + piece.node, piece.count)
                    self.paint_tree(cython.address(tree), lanes, piece.event)
                piece += 1

    def shown_at(self, pixel: cython.int) -> tuple | None:
        """The start and row of what a pixel shows."""
        shown: Longest = self.best[pixel]
        return (shown.start, shown.tag >> ROW_SHIFT) if shown.duration >= 0 else None

    def pixels(
        self, colours: pa.Array, matches: pa.Buffer | None, label_pixels: cython.int
    ) -> tuple[bytearray, list]:
        """The bytes, and the first pixel, end, name and flag of each wide or unfinished span.

        With `matches`, a bit for each name, the others are dimmed.
        """
        colour = cython.cast(cython.pointer[int32_t], address_of(colours.buffers()[1]))
        bits: cython.pointer[uint8_t] = cython.NULL
        if matches is not None:
            bits = cython.cast(cython.pointer[uint8_t], address_of(matches))
        row, labels = bytearray(self.width), []
        out: cython.p_uchar = row
        end: cython.int = 0
        while end < self.width:
            first: cython.int = end
            tag: int64_t = self.best[first].tag
            while end < self.width and self.best[end].tag == tag:
                end += 1
            if self.best[first].duration < 0:
                continue
            name: int32_t = tag & NAME_MASK
            is_dimmed: cython.bint = bits and not (bits[name >> 3] >> (name & 7)) & 1
            memset(out + first, colour[name] | (DIMMED if is_dimmed else 0), end - first)
            if end - first >= EDGE_PIXELS and first and out[first - 1]:
                out[first] |= EDGE
            if end - first >= label_pixels or tag & UNFINISHED:
                labels.append((first, end, name, 1 if tag & UNFINISHED else 0))
        return row, labels

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def pixel_of(self, time: int64_t) -> cython.int:
        if time < self.start:
            return 0
        if time >= self.end:
            return self.width - 1
        guess: cython.double = cython.cast(uint64_t, time - self.start) * self.scale
        pixel: cython.int = min(cython.cast(cython.int, guess), self.width - 1)
        while self.ceilings[pixel] > time:
            pixel -= 1
        while self.ceilings[pixel + 1] <= time:
            pixel += 1
        return pixel

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def paint(self, start: int64_t, duration: int64_t, tag: int64_t) -> cython.void:
        end: int64_t = end_of(start, duration)
        if start >= self.end or (end <= self.start and start < self.start):
            return
        pixel: cython.int = self.pixel_of(start)
        while True:
            if duration > self.best[pixel].duration:
                self.best[pixel] = Longest(start, duration, tag)
            pixel += 1
            if pixel == self.width or self.floors[pixel] >= end:
                return

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def may_change(self, node: cython.pointer[Node]) -> cython.bint:
        if node.first >= self.end or node.end < self.start:
            return False
        pixel: cython.int = self.pixel_of(node.first)
        while pixel < self.width and self.floors[pixel] <= node.end:
            if self.best[pixel].duration < node.summary.longest.duration:
                return True
            pixel += 1
        return False

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def paint_tree(self, tree: cython.pointer[Tree], lanes: Lanes, base: int64_t) -> cython.int:
        self.opened.size = 0
        cython.cast(Numbers, self.opened.extend(8))[0] = 0
        level: cython.int
        place: cython.Py_ssize_t
        at: int64_t
        for level in range(tree.top, 0, -1):
            parents = cython.cast(Numbers, self.opened.data)
            count: cython.Py_ssize_t = self.opened.size // 8
            nodes: cython.pointer[Node] = tree.nodes[level]
            for place in range(count):
                first: int64_t = parents[place] * FAN
                for at in range(first, min(first + FAN, tree.counts[level])):
                    span: cython.pointer[Longest] = cython.address(nodes[at].summary.longest)
                    self.paint(span.start, span.duration, span.tag)
            children = cython.cast(Numbers, self.to_open.room(8 * FAN * count))
            found: cython.Py_ssize_t = 0
            for place in range(count):
                first = parents[place] * FAN
                for at in range(first, min(first + FAN, tree.counts[level])):
                    children[found] = at
                    found += self.may_change(nodes + at)
            self.opened.size = 0
            memcpy(self.opened.extend(8 * found), children, 8 * found)
        # From a disk, blocks come several times sooner if all are asked for before any is awaited.
        if self.opened.size > 8:
            self.paint_blocks(lanes, base, tree.counts[0], True)
        return self.paint_blocks(lanes, base, tree.counts[0], False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def paint_blocks(
        self, lanes: Lanes, base: int64_t, total: int64_t, is_notice: cython.bint
    ) -> cython.int:
        """Those that were opened. Neighbours are read together."""
        block = cython.cast(Numbers, self.opened.data)
        end: Numbers = block + self.opened.size // 8
        at: int64_t
        while block < end:
            first: int64_t = block[0]
            while block + 1 < end and block[1] - block[0] < 3 and block[1] < first + READ_BLOCKS:
                block += 1
            count: int64_t = min((block[0] + 1) * BLOCK, total) - first * BLOCK
            block += 1
            if is_notice:
                lanes.expect(base + first * BLOCK, count)
                continue
            lanes.read(base + first * BLOCK, count, self.events)
            for at in range(count):
                self.paint(self.events[at].start, self.events[at].duration, self.events[at].tag)
        return 0

    def plot(
        self, lanes: Lanes, group: int64_t, low: cython.double, high: cython.double
    ) -> bytearray:
        """Each pixel's least and greatest value, from 1 at `low` to 255 at `high`; 0 for none.

        A value holds until the next sample.
        """
        pixel: cython.int
        for pixel in range(self.width):
            self.values[pixel] = Values(INFINITY, -INFINITY, NAN)
            self.best[pixel].duration = -1
        self.carried = NAN
        piece: cython.pointer[Piece] = lanes.find(group, 0)
        end: cython.pointer[Piece] = lanes.find(group, 1)
        tree = cython.declare(Tree)
        with cython.nogil:
            while piece < end and piece.first < self.end:
                if piece + 1 == end or piece[1].first >= self.start:
                    lay_out(cython.address(tree), lanes.nodes + piece.node, piece.count)
                    self.plot_node(cython.address(tree), tree.top, 0, lanes, piece.event, False)
                piece += 1
        row = bytearray(2 * self.width)
        out: cython.p_uchar = row
        for pixel in range(self.width):
            own: cython.pointer[Values] = self.values + pixel
            has_samples: cython.bint = self.best[pixel].duration >= 0
            if has_samples and self.best[pixel].start == self.floors[pixel]:
                self.carried = NAN  # it ends on the pixel's edge
            widen(own, self.carried, self.carried)
            if own.low <= own.high:
                out[2 * pixel] = level_of(own.low, low, high)
                out[2 * pixel + 1] = level_of(own.high, low, high)
            if has_samples:
                self.carried = own.last
        return row

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def plot_node(
        self,
        tree: cython.pointer[Tree],
        level: cython.int,
        at: int64_t,
        lanes: Lanes,
        base: int64_t,
        is_dense: cython.bint,
    ) -> cython.int:
        """`is_dense` if most blocks around it are opened too, so that mapping them pays."""
        node: cython.pointer[Node] = tree.nodes[level] + at
        child: int64_t
        if self.plot_values(node.first, node.end, node.summary.values):
            return 0
        if level > 1:
            is_dense = self.pixel_of(node.end) > self.pixel_of(node.first) + 1
            for child in range(at * FAN, min((at + 1) * FAN, tree.counts[level - 1])):
                self.plot_node(tree, level - 1, child, lanes, base, is_dense)
            return 0
        count: int64_t = min(tree.counts[0] - at * BLOCK, BLOCK)
        sample: cython.pointer[Event] = lanes.events + base + at * BLOCK
        if not is_dense:
            lanes.read(base + at * BLOCK, count, self.events)
            sample = self.events
        end: cython.pointer[Event] = sample + count
        while sample < end and sample.start < self.end:
            first: int64_t = sample.start
            edge: int64_t = self.ceilings[0 if first < self.start else self.pixel_of(first) + 1]
            values: Values = Values(INFINITY, -INFINITY, NAN)
            while sample < end and sample.start < edge:
                value: cython.double = value_of(sample)
                values.last = value if isfinite(value) else NAN
                widen(cython.address(values), values.last, values.last)
                sample += 1
            self.plot_values(first, first, values)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def plot_values(self, first: int64_t, last: int64_t, values: Values) -> cython.bint:
        """False if they lie across a pixel's edge, and must be taken apart."""
        if last < self.start:
            self.carried = values.last
        elif first < self.end:
            pixel: cython.int = self.pixel_of(first)
            if first < self.start or last >= self.ceilings[pixel + 1]:
                return False
            own: cython.pointer[Values] = self.values + pixel
            widen(own, values.low, values.high)
            own.last = values.last
            if self.best[pixel].duration < 0:
                self.best[pixel] = Longest(first, 0, 0)
        return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def widen(values: cython.pointer[Values], low: cython.double, high: cython.double) -> cython.void:
    """Not a number changes nothing. `fmin` would be a call."""
    values.low = low if low < values.low else values.low
    values.high = high if high > values.high else values.high


@cython.cfunc
@cython.exceptval(check=False)
def level_of(value: cython.double, low: cython.double, high: cython.double) -> uint8_t:
    share: cython.double = (value / 2 - low / 2) / (high / 2 - low / 2)  # halves cannot overflow
    return 1 + cython.cast(uint8_t, (min(share, 1.0) if share > 0 else 0.0) * 254 + 0.5)
