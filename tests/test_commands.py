"""`summary`, `sql` and `convert`, as typed."""

import csv
import gzip
import io
import json
import os
import pty
import random
import signal
import subprocess
import time

import pytest
from support import SPANLOOM, as_bytes, event, rows, span, wait_for

import spanloom

EPOCH = 1712195495685843
HOSTILE = [
    "\x1b]0;owned\x07",
    "\x9b2J",
    "a\r\nb",
    "\u202eevil",
    "=1+1",
    "+x",
    "-x",
    "@x",
    "\t=1",
    " =1",
    "[red]",
    "'); DROP TABLE spans; --",
]


def test_summary(run, write):
    path = write(
        [
            span("step", 0, 1000),
            *(span("op", 200 * i, 50 * (i + 1)) for i in range(3)),
            span("stuck", 5, -1, tid=2),
            event("M", "thread_name", args={"name": "main"}),
            *(event("C", "memory", ts, args={"KB": kb}) for ts, kb in ((9, 1), (2, 4))),
        ]
    )
    done = run("summary", path.name)
    assert [" ".join(line.split()) for line in done.stdout.splitlines() if line.strip("- ")] == [
        f"{path.name}: duration 1.00 ms, 2 tracks, 5 spans, 1 unfinished, 2 samples",
        "At the end",
        "1 / 2: in stuck (since 5.00 us, 995.0 us before the end)",
        "Busiest tracks spans busy share",
        "1 / main 4 1.00 ms 100.0%",
        "1 / 2 1 0 ns 0.0%",
        *(
            line
            for ranking in ("total", "self")
            for line in (
                f"Top names by {ranking} time count total self mean p50 p99",
                "step 1 1.00 ms 700.0 us 1.00 ms 1.00 ms 1.00 ms",
                "op 3 300.0 us 300.0 us 100.0 us 100.0 us 150.0 us",
            )
        ),
        "Counters count min mean max last",
        "memory (KB) 2 1 2.5 4 1",
        "Notices",
        "unfinished_span (1): spans have no end, or no usable duration, and are kept as unfinished",
    ]
    as_json = json.loads(run("summary", path, "--format", "json").stdout)
    assert as_json == {
        name: table.to_pylist() for name, table in spanloom.open(path).summary().items()
    }
    as_csv = list(csv.DictReader(io.StringIO(run("summary", path, "--format", "csv").stdout)))
    assert [row["self_ns"] for row in as_csv if row["section"] == "by_self"] == ["700000", "300000"]


def test_percentiles_are_exact_by_nearest_rank(load):
    source = random.Random(4)
    durations = {
        str(n): sorted(source.choices(range(200), k=n)) for n in (1, 2, 3, 99, 100, 101, 1000)
    }
    trace = load([span(name, 0, each) for name, values in durations.items() for each in values])
    for row in trace.summary()["by_total"].to_pylist():
        values = durations.pop(row["name"])
        assert row["p50_ns"] == 1000 * values[-(-len(values) // 2) - 1]
        assert row["p99_ns"] == 1000 * values[-(-len(values) * 99 // 100) - 1]
    assert not durations


@pytest.mark.parametrize(
    ("events", "duration_us"),
    [
        ([span("stray", 0, 3), span("a", EPOCH, 10), span("b", EPOCH + 20, 5)], 25),
        (
            [
                span("stray", 0, EPOCH + 1),
                event("i"),
                event("C", args={"v": 1}),
                span("a", EPOCH, 10),
            ],
            10,
        ),
        ([span("first", 0, 3), span("a", 5_000_000, 10)], 5_000_010),
        ([span("before", -30, 5), span("first", 0, 3)], 33),
        ([span("before", -30, 5), event("i", ts=0)], 30),
        ([span("only", 0, 3)], 3),
    ],
)
def test_a_stray_zero_is_kept_but_does_not_stretch_the_duration(load, events, duration_us):
    trace = load(events)
    assert trace.summary()["overview"]["duration_ns"].to_pylist() == [duration_us * 1000]
    assert rows(trace, "SELECT count(*) FROM spans") == [
        (sum(each["ph"] == "X" for each in events),)
    ]


def test_sql_formats_keep_integers_exact(run, write):
    path = write([span("a", f"{EPOCH}.041", 1)] * 9)
    query = """SELECT name, sum(start_ns) AS total, NULL AS empty, 'nan'::DOUBLE AS odd, 1 AS odd
               FROM spans GROUP BY 1"""
    total = 9 * (EPOCH * 1000 + 41)
    assert json.loads(run("sql", path, query, "--format", "json").stdout) == [
        {"name": "a", "total": total, "empty": None, "odd": "nan", "odd_1": 1}
    ]
    assert (
        run("sql", path, query, "--format", "CSV").stdout
        == f"name,total,empty,odd,odd\na,{total},,nan,1\n"
    )
    assert run("sql", path, query).stdout.splitlines()[2].split() == [
        "a",
        str(total),
        "NULL",
        "nan",
        "1",
    ]
    assert rows(spanloom.open(path), query)[0][1] == total
    assert json.loads(run("sql", path, "FROM marks", "--format", "json").stdout) == []


def test_large_results_come_whole(run, write):
    path, query = write("[]"), "SELECT range AS n FROM range(50000)"
    assert json.loads(run("sql", path, query, "--format", "json").stdout) == [
        {"n": n} for n in range(50_000)
    ]
    for style, heading in (("csv", 1), ("table", 2)):
        lines = run("sql", path, query, "--format", style).stdout.splitlines()
        assert list(map(int, lines[heading:])) == list(range(50_000))


def test_names_cannot_inject(run, write):
    described = [
        event("M", kind, args={"name": HOSTILE[0]}) for kind in ("process_name", "thread_name")
    ]
    counters = [event("C", name, args={name: 1}) for name in HOSTILE]
    path = write([*(span(name, 1, 1) for name in HOSTILE), *described, *counters], "\x1b[2J.json")
    names = "SELECT name FROM spans"
    for command in (
        ["summary", path, "--top", 20],
        ["sql", path, names],
        ["sql", path, "SELECT name::INT FROM spans"],
    ):
        for style in ("table", "json", "csv"):
            done = run(*command, "--format", style, text=False)
            assert not set((done.stdout + done.stderr).decode()) & set("\x1b\x07\x9b\r\u202e")
            if style == "csv":
                cells = [
                    cell for row in csv.reader(io.StringIO(done.stdout.decode())) for cell in row
                ]
                assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert [
        row["name"] for row in json.loads(run("sql", path, names, "--format", "json").stdout)
    ] == HOSTILE
    assert {row["name"] for row in spanloom.open(path).summary(20)["by_total"].to_pylist()} == set(
        HOSTILE
    )
    assert run("sql", path, "SELECT -1 AS a, '-1' AS b", "--format", "csv").stdout == "a,b\n-1,-1\n"


def test_standard_input_and_notices(run):
    packed = gzip.compress(as_bytes([span("a", 1, 2), span("b", 1, 2)])[:-9])
    done = run("sql", "-", "SELECT name FROM spans", "--format", "csv", input=packed, text=False)
    assert (done.returncode, done.stdout) == (0, b"name\na\n")
    assert done.stderr.startswith(b"spanloom: notice: cut_off (1)")


def test_convert(run, write, cache):
    path = write([span("a", 1, 2)])
    assert run("convert", path, "-o", "~/a.loom").returncode == 0
    assert run("convert", "~/a.loom", "-o", "b.loom").returncode == 0
    assert not cache.exists()
    path.unlink()
    assert rows(spanloom.open("b.loom"), "SELECT name, duration_ns FROM spans") == [("a", 2000)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["summary", "missing.json"], "missing.json: No such file"),
        (["summary", "notes.txt"], "notes.txt: not a trace"),
        (["summary", "."], ".: not a trace"),
        (["sql", "a.json", "SELECT nope FROM spans"], "a.json: Binder Error"),
        (["sql", "a.json", "SELEC"], "a.json: Parser Error"),
        (["sql", "a.json", " "], "a.json: the query is empty"),
        (["convert", "notes.txt", "-o", "b.loom"], "notes.txt: not a trace"),
        (["convert", "a.json", "-o", "taken.loom"], "taken.loom: already exists"),
        (["convert", "a.json", "-o", "notes.txt/b.loom"], "notes.txt/b.loom: "),
    ],
)
def test_bad_input_gets_one_line(run, write, arguments, message):
    write("hello", "notes.txt")
    write("[]", "a.json")
    os.mkdir("taken.loom")
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith(f"spanloom: {message}")
    assert set(os.listdir()) - {"cache"} == {"notes.txt", "a.json", "taken.loom"}


@pytest.mark.parametrize(
    "arguments", [["sql", "a"], ["record"], ["convert", "a", "-o", "b.txt"], ["nope"]]
)
def test_wrong_usage_exits_with_2(run, arguments):
    assert run(*arguments).returncode == 2


@pytest.mark.parametrize("attempt", range(3))
def test_ctrl_c_stops_a_query(write, attempt):
    query = "COPY (SELECT 1) TO 'started'; SELECT count(*) FROM range(1000000000000)"
    with subprocess.Popen([SPANLOOM, "sql", write("[]"), query], stderr=-1) as running:
        wait_for(lambda: os.path.exists("started"))
        time.sleep(0.3)
        running.send_signal(signal.SIGINT)
        try:
            assert running.communicate(timeout=20)[1].strip() == b"Aborted!"
        finally:
            running.kill()


def test_a_closed_output_is_no_error_to_report(write):
    command = [SPANLOOM, "sql", write("[]"), "FROM range(1000000)"]
    with subprocess.Popen(command, stdout=-1, stderr=-1) as printing:
        printing.stdout.close()
        assert printing.stderr.read() == b""


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_only(is_terminal):
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    command = [SPANLOOM, "sql", "-", "SELECT 1"]
    with subprocess.Popen(
        command, stdin=-1, stdout=-1, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as reading:
        reading.stdin.write(b"[" + b" " * 200_000)  # more than a pipe holds, so reading has begun
        time.sleep(1.5)
        reading.communicate(b"]")
    os.write(theirs, b"end")
    assert (b"Reading" in os.read(ours, 1 << 16)) == is_terminal
