"""Encode AI Engine trace, as a tile would."""

import struct
from itertools import pairwise

KINDS = {"core": 0, "memory": 1, "interface": 2, "memory_tile": 3}


def header(column, row, module="core", route=1):
    word = column << 21 | row << 16 | KINDS[module] << 12 | route
    return word | (word.bit_count() % 2 == 0) << 31


def start(timer, mode=0, overrun=0):
    return ((0xF0 | overrun << 2 | mode) << 56 | timer).to_bytes(8)


def stop(gap):
    return (0xDC << 24 | gap).to_bytes(4)


def address(slot, pc):
    return (0x31 << 26 | 1 << slot + 18 | pc).to_bytes(4)


def frame(mask, gap, widest=False):
    slot = mask.bit_length() - 1
    forms = [(0, slot, 3, 4), (4, slot, 3, 10), (5, slot, 3, 18)] * (mask.bit_count() == 1)
    forms += [(12, mask, 8, 4), (52, mask, 8, 10), (53, mask, 8, 18)]
    fitting = [form for form in forms if gap < 1 << form[3]]
    code, slots, width, bits = fitting[-1 if widest else 0]
    return ((code << width | slots) << bits | gap).to_bytes(
        (code.bit_length() + width + bits + 7) // 8
    )


def repeats(count):
    while count:
        count -= (some := min(count, 1023))
        yield bytes([0xE0 | some]) if some < 16 else (0x36 << 10 | some).to_bytes(2)


def frames(runs, timer, source=None):
    """`runs` are (slot, start, end), from `timer` on. A Stop follows them, 3 cycles later."""
    made, cursor, steps = [start(timer)], timer, []
    for begin, end in pairwise(sorted({time for _, *times in runs for time in times})):
        if mask := sum(1 << slot for slot, first, last in runs if first <= begin < last):
            syncs, gap = divmod(begin - cursor, 1 << 18)
            steps += [(b"\xff", syncs), (frame(mask, gap, source and source.random() < 0.1), 1)]
            steps.append((frame(mask, 0), end - begin - 1))
            cursor = end
    merged = []
    for each, count in steps:
        if merged and merged[-1][0] == each:
            merged[-1][1] += count
        elif count:
            merged.append([each, count])
    for each, count in merged:
        made += [each, *repeats(count - 1)]
    return [*made, stop(3)]


def packets(head, made):
    data = b""
    for each in made:
        if len(each) > -len(data) % 4:
            data += b"\xfe" * (-len(data) % 4)
        data += each
    data += b"\xfe" * (-len(data) % 28)
    return [[head, *words] for words in struct.iter_unpack(">7I", data)]


def interleaved(source, streams):
    turns = [iter(stream) for stream in streams]
    order = [turn for turn, stream in zip(turns, streams, strict=True) for _ in stream]
    source.shuffle(order)
    return [next(turn) for turn in order]


def written(some, form="mlir-aie"):
    words = [word for packet in some for word in packet]
    if form == "binary":
        return struct.pack(f"<{len(words)}I", *words)
    line = "{:#x}\n" if form == "xrt" else "{:08x}\n"
    return "".join(map(line.format, words)).encode() + b"\n" * (form == "xrt")


def random_runs(source, timer):
    runs = []
    for slot in source.sample(range(8), source.randint(1, 8)):
        cursor = timer - 1
        for _ in range(source.randint(1, 6)):
            gap = source.choice([1, 2, 15, 16, 1024, (1 << 18) + 1, 3 << 18, source.randint(1, 99)])
            length = source.choice([1, 1, 2, 17, 2050, source.randint(1, 99)])
            for _ in range(source.choice([1, 1, 5])):
                runs.append((slot, cursor + gap, cursor := cursor + gap + length))
    return runs


def random_capture(source):
    """Packets, and the (tile, module, slot, start, end) that they hold."""
    streams, expected = [], []
    for column, module in enumerate(source.choices(list(KINDS), k=source.randint(1, 3))):
        runs = random_runs(source, timer := source.choice([0, 1000, source.getrandbits(52)]))
        streams.append(packets(header(column, 2, module), frames(runs, timer, source)))
        expected += [(f"{column},2", module, *run) for run in runs]
    return interleaved(source, streams), sorted(expected)
