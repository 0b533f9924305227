"""Writes XRT's files as XRT does, and builds a program for the real one."""

import io
import json
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

from spanloom.formats.stream import Stream
from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt.vtf import Series
from spanloom.model.errors import TraceError
from spanloom.model.notices import Notices

HOST = ["Group_Start,Host", "Dynamic_Row,1,Calls,tip", "Dynamic_Row,2,Reads", "Group_End,Host"]
DEVICE = [
    "Group_Start,card",
    "Group_Start,a.xclbin",
    "Group_Start,Compute Unit add_1,Activity in accelerator add:add_1",
    "Dynamic_Row_Summary,1,Executions,tip",
    "Group_Summary_Start,Stall,tip",
    "Static_Row,2,External Memory Stall, tip",
    "Group_End,Stall",
    "Group_Start,gmem (a,b),tip",
    "Static_Row,3,Read Channel,tip",
    "Group_End,gmem (a,b)",
    "Group_End,add_1",
    "Group_End,a.xclbin",
    "Group_End,card",
]
LABELS = ["", "a,b", 'say "hi"', "größe", "two\nlines", "EVENT", "x\n\ny", "7", "tab\t", "z,"]


def vtf(events, strings=("f",), *, rows=HOST, links=(), pid=7):
    """An event is an id, its start's id, nanoseconds, a row and the rest. Strings count from 1."""
    header = ["VTF File Version,1.1", f"VTF File Type,{int(rows is DEVICE)}", f"PID,{pid}"]
    header += ["Resolution,ms", *["Platform,card"] * (rows is DEVICE)]
    sections = {
        "HEADER": header,
        "STRUCTURE": rows,
        "MAPPING": [f"{n},{text}" for text, n in sorted((t, n) for n, t in enumerate(strings, 1))],
        "EVENTS": [
            f"{own},{start},{ns // 10**6}.{ns % 10**6:06},{row},{rest}"
            for own, start, ns, row, rest in events
        ],
        "DEPENDENCIES": [f"{first},{second}" for first, second in links],
    }
    return "".join("\n".join([name, *lines]) + "\n\n" for name, lines in sections.items())


def call(own, start_ns, end_ns, row=1, rest="API_CALL,1"):
    return [(own, 0, start_ns, row, rest), (own + 1, own, end_ns, row, rest)]


def run_summary(*names, pid=7):
    files = [{"name": name, "type": "VP_TRACE"} for name in names]
    generation = {"source": "vp", "PID": str(pid)}
    return json.dumps({"schema_version": {}, "generation": generation, "files": files}, indent=4)


def random_dumps(source):
    """The texts of one file's dumps, and a count of each span's name, start and duration."""
    events, spans = [], Counter()
    for number in range(source.choice([1, 10, 300])):
        label, start_ns = (
            source.randrange(len(LABELS)),
            source.randrange(source.choice([9, 10**14])),
        )
        duration_ns = source.choice([None, 0, source.randrange(10**9)])
        rest = f"USER_RANGE,{label + 1},1"
        for row in source.sample([1, 2, 9], source.randint(1, 2)):  # XRT repeats ids on other rows
            pair = call(2 * number + 1, start_ns, start_ns + (duration_ns or 0), row, rest)
            events += pair[: 1 if duration_ns is None else 2]
            spans[LABELS[label], start_ns, duration_ns] += 1
    events.sort(key=lambda event: (event[2], source.random()))
    cuts = sorted(source.choices(range(len(events)), k=source.randrange(3)))
    parts = zip([0, *cuts], [*cuts, None], strict=True)
    return [vtf(events[first:last], LABELS).encode() for first, last in parts], spans


def read_dumps(dumps):
    notices, spans = Notices(), Counter()
    series = Series("user_events.csv", TrackList(), notices, "program")
    batches = [b for dump in dumps for b in series.read(Stream(io.BytesIO(dump)), "dump")]
    for table, rows in (batch.checked() for batch in [*batches, *series.finish()]):
        if table == "spans":
            spans.update((r["name"], r["start_ns"], r["duration_ns"]) for r in rows.to_pylist())
    return spans, notices.counts


def fuzz_xrt(source):
    dumps, spans = random_dumps(source)
    assert read_dumps(dumps)[0] == spans
    links = [(source.randrange(9), source.randrange(9)) for _ in range(9)]
    moves = [e for n in (1, 3, 5) for e in call(n, n, 2 * n, 2, "READ_BUFFER,64,0x0,1,0x7f")]
    tokens = [b",", b"\n", b"\r", b"\0", b"\xff", b"-", b".", b"e9", b"9" * 25, b"\nHEADER\n", b""]
    for _ in range(10):
        data = bytearray(source.choice([*dumps, vtf(moves, links=links).encode()]))
        for _ in range(source.choice([1, 5, 50])):
            at = source.randint(0, len(data))
            data[at : at + source.choice([0, 1, 9])] = source.choice([*tokens, source.randbytes(1)])
        try:
            read_dumps([bytes(data[: source.choice([None, source.randint(0, len(data))])])])
        except TraceError as error:
            assert "only ms is known" in str(error)


def build_host(folder):
    """The program, and the variables under which XRT runs it without a card."""
    source, built = Path(__file__).parent / "data/xrt_host.cpp", folder / "xrt_host"
    flags = "-std=c++17", "-I/usr/include/xrt", "-lxrt_coreutil", "-pthread"
    subprocess.run(["g++", "-w", source, "-o", built, *flags], check=True)
    (folder / "lib").symlink_to(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}")
    return str(built), {"XILINX_XRT": str(folder), "XCL_EMULATION_MODE": "noop"}
