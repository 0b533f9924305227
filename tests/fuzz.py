"""Fuzz every parser under AddressSanitizer and UBSan: `fuzz.py SECONDS [SEED [TARGET...]]`.

Each gets that much CPU time.
It builds a sanitized copy of the package in build/sanitized, and runs itself again on that.
Any input must give a refusal or valid rows, and the same rows wherever its blocks are cut.
"""

import gzip
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/sanitized"
FLAGS = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"

EVENTS = [
    rb'{"ph":"X","name":"a\u00e9\ud83d\ude00\n","cat":"c","pid":1,"tid":"t","ts":1712195495685843.04,'
    rb'"dur":1.25e2,"args":{"correlation":7,"x":[1,-0.5,{"y":null}],"z":true}}',
    rb'{"ph":"C","name":"c","ts":"5","id":2,"args":{"KB":1.5,"acc_id":3,"t":"\t1e9","o":{"a":[]}}}',
    rb'{"ph":"s","name":"f","cat":"k","ts":1,"id2":{"local":"0x1"},"pid":"p","scope":"s"}',
    rb'{"ph":"X","ts":-1,"dur":0.0005,"bind_id":"9","flow_out":true,"args":{"connection_id":"12"}}',
    rb'{"ph":"M","name":"thread_name","pid":1,"tid":"t","args":{"name":"n"}}',
    rb'{"ph":"M","name":"process_sort_index","pid":1,"args":{"sort_index":4}}',
    '{ "ph": "i",\n      "name": "完😀", "ts": 2E-1, "args": "text" }'.encode(),
]
EDGES = [
    b'{"ph":"%c","name":"e","ts":%d,"id2":{"global":1},"args":{"%c":1}}' % (phase, ts, phase)
    for ts, phase in enumerate(b"BbSEeF")
]
TOKENS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \n\0\xff\xf0-.e9'),
    *(
        b"\\u",
        b"\\ud800",
        b"null",
        b"NaN",
        b"e999999999999999999",
        b"9" * 30,
        b"[" * 300,
        b"x" * 70,
    ),
    *(b'"args":', b'"id2":', b'"ph":"C"', b'"traceEvents":[', b'"rank":', b"{}", b'""'),
]


def mutated(source, text):
    text = bytearray(text)
    for _ in range(source.choice([0, 1, 1, 2, 4, 12])):
        at, elsewhere = source.randint(0, len(text)), source.randint(0, len(text))
        piece = source.choice(
            [b"", source.choice(TOKENS), source.randbytes(1), text[elsewhere:][:40]]
        )
        text[at : at + source.choice([0, 0, 1, 1, 8])] = piece
    return bytes(text[: source.randint(0, len(text))] if source.random() < 0.2 else text)


def fuzz_scanner(source):
    """Quick, and with no byte to spare around the data, so that any overrun is caught."""
    from spanloom.formats.chrome import _event, _scan

    for _ in range(400):
        scanner, text = _scan.Scanner(), mutated(source, source.choice(EVENTS + EDGES))
        scanner.scan(bytearray(text + bytes(_event.PADDING)), 0, len(text), len(text))


def fuzz_reader(source):
    from support import read

    from spanloom import TraceError

    events = source.choices(
        EVENTS + EDGES if source.random() < 0.03 else EVENTS, k=source.randint(1, 6)
    )
    layout = source.choice(
        [b"[%s]", b'{"distributedInfo":{"rank":1},"traceEvents":[%s],"host_name":"h"}']
    )
    text = mutated(source, layout % b",\n".join(events))
    if source.random() < 0.05:
        text = mutated(source, gzip.compress(text))
    try:
        whole = read(text)
        for row in whole[0]["spans"] + whole[0]["marks"]:
            json.loads(row["args"], parse_float=str, parse_int=str, parse_constant=int)
        assert comparable(whole) == comparable(read(text, source.randint(1, len(text) + 1)))
    except TraceError:
        pass
    except BaseException:
        print(text, file=sys.stderr)
        raise


def fuzz_packets(source, seed):
    from spanloom.formats.perfetto._packets import Decoder

    class Reader:
        header = None
        describe = note_header = staticmethod(len)
        unpack = staticmethod(lambda packed, is_zstd: packed)
        track_of = staticmethod(lambda uuid, sequence: 0)
        thread_of = staticmethod(lambda *ids: 1)
        counter_of = staticmethod(lambda uuid: (0, b"name", b"", 2, True))

    for _ in range(20):
        first = seed.find(b"\n", source.randrange(len(seed)))
        Decoder(Reader, 9).feed(mutated(source, seed[first : first + 400]))


def fuzz_armnn(source):
    from armnn_stream import random_stream

    from spanloom.formats.armnn.conversation import Conversation, byte_order
    from spanloom.model.notices import Notices

    whole, _ = random_stream(source)
    for _ in range(10):
        data = bytearray(mutated(source, whole) if source.random() < 0.3 else whole)
        for _ in range(source.choice([1, 5, 100]) * bool(data)):
            data[source.randrange(len(data))] = source.choice(
                [0, 1, 3, 4, 255, source.randrange(256)]
            )
        conversation, cut = (
            Conversation(byte_order(whole), lambda *_: 0, Notices()),
            source.randint(0, len(data)),
        )
        conversation.feed(bytes(data[:cut]))
        conversation.feed(bytes(data[cut:]))
        conversation.finish()
        assert all(batch.checked() for batch in conversation.batches())


def fuzz_export(seed):
    """Gives the protobuf that it wrote."""
    from exports import random_trace, tables

    import spanloom

    with tempfile.TemporaryDirectory() as name:
        os.environ["SPANLOOM_CACHE_DIR"], folder = name, Path(name)
        with random_trace(random.Random(seed), folder / "t.loom") as trace:
            trace.slice(folder / "slices", max_mb=0.05)
            trace.save(folder / "t.pftrace")
            for path in ("slices", "t.pftrace"):
                with spanloom.open(folder / path) as again:
                    assert tables(again) == tables(trace)
            with trace.select(2) as part:  # carries counters over
                part.save(folder / "part.json")
                part.save(folder / "part.pftrace")
        return (folder / "t.pftrace").read_bytes()


def comparable(result):
    tables, notices, metadata = result
    return repr([sorted(item for item in tables.items() if item[1]), bool(notices), metadata])


def fuzz_ring(source):
    from spanloom.recorder._drain import RingReader, Tables

    def record():
        kind, category_size, begin = source.randrange(8), source.randrange(3), source.randrange(6)
        fields = kind, category_size, 0, 4, 2, source.getrandbits(62), 40 * begin
        return struct.pack("HHIIIqQ8s", *fields, b"name{}c")

    for _ in range(20):
        size, start = source.choice([240, 248, 256]), source.choice([0, 0, 40, 200, 480])
        head = start + source.choice([240, 256, source.randrange(300)])
        records = mutated(source, b"".join(record() for _ in range(6)))
        ring = bytearray(struct.pack("QQ112xQ248x", 2, size, head) + records.ljust(size)[:size])
        reader, tables = RingReader(ring, start), Tables()
        for _ in range(3):
            reader.drain(tables, source.choice([1, 100, 1000]))
            reader.release()


def fuzz_index(seed):
    from viewing import check_random_trace

    from spanloom.viewer import building

    building._PIECE_ROWS = random.Random(seed).choice([1, 33, 1 << 18])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPANLOOM_CACHE_DIR"] = folder
        check_random_trace(seed, Path(folder, "random.loom"))


def targets(source):
    import fuzz_files
    from xrt_support import fuzz_xrt

    packets = cache(lambda: b"".join(fuzz_export(source.getrandbits(32)) for _ in range(3)))
    return {
        "chrome": lambda source: (fuzz_scanner(source), fuzz_reader(source)),
        "perfetto": lambda source: fuzz_packets(source, packets()),
        "armnn": fuzz_armnn,
        "xrt": fuzz_xrt,
        "ring": fuzz_ring,
        "index": lambda source: fuzz_index(source.getrandbits(32)),
    } | {name[5:]: each for name, each in vars(fuzz_files).items() if name.startswith("fuzz_")}


def fuzz(seconds, seed=0, *names):
    import spanloom

    assert BUILD in Path(spanloom.__file__).parents
    for name, target in targets(source := random.Random(int(seed))).items():
        if name in names or not names:
            with tempfile.TemporaryDirectory() as os.environ["SPANLOOM_CACHE_DIR"]:
                source.seed(int(seed))
                target(source)  # loads its modules
                end, rounds = time.process_time() + float(seconds), 1
                while time.process_time() < end:
                    target(source)
                    rounds += 1
            print(f"fuzzed {name}: {rounds:,} rounds", flush=True)


def build_and_fuzz():
    build = ["setup.py", "--quiet", "build", "--build-base", BUILD, "--build-lib", BUILD / "lib"]
    flags = {"SPANLOOM_CFLAGS": FLAGS, "LDFLAGS": FLAGS}
    subprocess.run([sys.executable, *build], cwd=ROOT, env=os.environ | flags, check=True)
    runtimes = (
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    )
    sanitized = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONPATH": str(BUILD / "lib"),
    }
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | sanitized)


if __name__ == "__main__":
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        fuzz(*sys.argv[1:])
    else:
        build_and_fuzz()
