"""Write a trace of one shape: `shapes.py SHAPE SEED.json BYTES OUT`. Prints its unpacked size.

The first four shapes hold the events of the seed, a PyTorch trace. The rest are made of small
events, so they have about three times as many in a byte.
"""

import gzip
import json
import random
import re
import sys
from itertools import count
from pathlib import Path

EPOCH_US = 1_712_195_495_685_843
SEED_BYTES = 100_000_000  # no more of it is read
WINDOW_BYTES = 10_000_000  # a larger trace repeats this much, so that sizes have the same mix
SHIFTED = re.compile(r'("(?:(ts)|id|correlation|External id)": ?)(\d+)')


def earliest(seed, size):
    """The text of the seed's first events in time, in its order, and the time that they cover."""
    with open(seed) as file:
        text = file.read(SEED_BYTES)
    decode, gap, found = json.JSONDecoder().raw_decode, re.compile(r"[\s,]*").match, []
    at = re.search(r'"traceEvents":\s*\[', text).end()
    while True:
        try:
            event, end = decode(text, gap(text, at).end())
        except ValueError:
            break
        if event["ph"] == "M" or event.get("cat") != "Trace":  # that one covers all
            start = 0 if event["ph"] == "M" else event["ts"]
            found.append((start, start + event.get("dur", 0), at, text[at:end].lstrip(",")))
        at = end
    kept = []
    for each in sorted(found):
        kept.append(each)
        if (size := size - len(each[-1]) - 1) <= 0:
            break
    period = max(each[1] for each in kept) - min(each[0] for each in kept if each[0])
    return [each[-1] for each in sorted(kept, key=lambda each: each[2])], int(period) + 10


def pytorch(seed, size):
    events, period = earliest(seed, min(size, WINDOW_BYTES))
    for copy in count():

        def shifted(found, copy=copy):
            return f"{found[1]}{int(found[3]) + copy * (period if found[2] else 10**8)}"

        yield from SHIFTED.sub(shifted, "\0".join(events)).split("\0")


def one_line(seed, size):
    return (re.sub(r'\n\s*|(?<=[:,])\s+(?=["\d\[{])', "", each) for each in pytorch(seed, size))


def unsorted(seed, size):
    events = list(up_to(size, pytorch(seed, size)))
    random.Random(0).shuffle(events)
    return events


def event(phase, name, time_us, tid=1, more=""):
    place = f'"pid":1,"tid":{tid},"ts":{EPOCH_US + time_us}.125'
    return f'\n{{"ph":"{phase}","name":"{name}","cat":"op",{place}{more}}}'


def span(name, start_us, duration_us, tid=1, more=""):
    return event("X", name, start_us, tid, f',"dur":{duration_us}{more}')


def begin_end(seed, size):
    """Every other begin has arguments, and every other end."""
    for n in count():
        more = f',"args":{{"{"abcd"[n % 4]}":{n}}}' if n % 2 else ""
        name = f"op {(n // 4 + (n % 4 in (1, 2))) % 50}"
        yield event("BBEE"[n % 4], name, n, n // 4 % 8, more)


def asynchronous(seed, size):
    for n in count():
        yield event("bbee"[n % 4], f"request {n % 2}", n, more=f',"id":{n // 4 * 2 + n % 2}')


def names(seed, size):
    """A million in 100 MB."""
    source = random.Random(0)
    return (span(f"op {source.getrandbits(48):x}", 9 * n, 1 + n % 7) for n in count())


def tracks(seed, size):
    source = random.Random(0)
    return (span(f"op {n % 50}", 9 * n, 1 + n % 7, source.randrange(10_000)) for n in count())


def nesting(seed, size):
    for n in count():
        tower, depth = divmod(n, 5000)
        yield span(f"op {depth % 50}", tower * 10_001 + depth, 10_000 - 2 * depth)


def arguments(seed, size):
    """Up to 2 MB each, of text and of numbers."""
    source = random.Random(0)
    for n in count():
        values = [source.getrandbits(24) for _ in range(min(size // 400, 100_000))]
        held = {"stack": ";".join(f"a.py({each})" for each in values[::2]), "values": values}
        yield span(f"op {n % 50}", 9 * n, 5, more=f',"args":{json.dumps(held)}')


def counters(seed, size):
    source = random.Random(0)
    for n in count():
        values = f',"args":{{"load":{source.random():.6f},"bytes":{source.getrandbits(30)}}}'
        yield event("C", f"device {n % 9}", n, more=values)


def flows(seed, size):
    for n in count():
        yield event("sf"[n % 2], "launch", n, n % 2, f',"id":{n // 2}')


SHAPES = {
    "pytorch": pytorch,
    "one-line": one_line,
    "gzip": pytorch,
    "unsorted": unsorted,
    "begin-end": begin_end,
    "async": asynchronous,
    "names": names,
    "tracks": tracks,
    "nesting": nesting,
    "arguments": arguments,
    "counters": counters,
    "flows": flows,
}


def up_to(size, events):
    for each in events:
        yield each
        if (size := size - len(each) - 1) <= 0:
            return


def write(shape, seed, size, path):
    events = ",".join(up_to(size, SHAPES[shape](seed, size)))
    text = f'{{"traceEvents":[{events}]}}'.encode()
    path.write_bytes(gzip.compress(text, 6) if shape == "gzip" else text)
    return len(text)


if __name__ == "__main__":
    print(write(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4])))
