"""`.loom` folders and the cache, with real processes and real files."""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import SPANLOOM, as_bytes, event, notices, rows, span, wait_for

import spanloom
from spanloom.api import conversion
from spanloom.store import flows, writer

TOTAL = "SELECT count(*), sum(duration_ns) FROM spans"
COLUMNS = {
    "tracks": "track_id host rank process thread pid tid kind labels process_order thread_order",
    "spans": "span_id track_id name category start_ns duration_ns unfinished correlation args "
    "depth parent_id self_ns",
    "marks": "track_id name category time_ns args",
    "samples": "track_id name unit time_ns value",
    "flows": "flow_id name category from_track from_ns to_track to_ns",
    "notices": "kind count message track_id start_ns end_ns",
}


def many(count):
    return (
        b"["
        + b",".join(b'{"ph":"X","name":"n%d","ts":%d,"dur":1}' % (i % 99, i) for i in range(count))
        + b"]"
    )


def entries(cache):
    return sorted(cache.glob("*.entry"))


def test_an_empty_trace_has_all_six_tables(load):
    trace = load("[]")
    for table, columns in COLUMNS.items():
        assert trace.sql(f"FROM {table}").column_names == columns.split()
    assert trace.summary()["overview"]["duration_ns"].to_pylist() == [0]


@pytest.mark.parametrize(
    ("values", "kind"),
    [([], "int64"), ([-(2**63), None, -1, 2**63 - 1], "int64"), ([1, 2**63], "decimal128(38, 0)")],
)
def test_sums_are_int64_where_they_fit(load, values, kind):
    listed = ", ".join("NULL" if value is None else f"'{value}'" for value in values)
    column = load("[]").sql(f"SELECT unnest([{listed}]::HUGEINT[])")[0]
    assert (column.to_pylist(), str(column.type)) == (values, kind)


def test_format_version_1_opens():
    trace = spanloom.open(Path(__file__).parent / "data/version-1.loom")
    assert rows(trace, "SELECT name, start_ns, duration_ns, correlation, depth FROM spans") == [
        ("launch", 1712195495604833388, 4137, 7, 1),
        ("gemm", 1712195495604843040, 477662, 7, 0),
        ("step", 1712195495604830000, None, None, 0),
    ]
    assert rows(trace, "SELECT rank, process, tid, kind FROM tracks") == [
        (3, None, "1", "thread"),
        (3, "/device:GPU:0", "7", "device"),
    ]
    assert rows(trace, "SELECT flow_id, to_ns - from_ns FROM flows") == [("7", 9652)]
    assert rows(trace, "SELECT name, args FROM marks") == [("saved", '{"step":1}')]
    assert rows(trace, "SELECT name, unit, value FROM samples") == [("memory", "KB", 2.5)]
    assert notices(trace) == {"unfinished_span": 1}
    assert trace.metadata == {"distributedInfo": {"rank": 3}}


def test_parts_are_plain_parquet_in_arrival_order(write, monkeypatch):
    monkeypatch.setattr(writer, "PART_BYTES", 1)
    trace = spanloom.convert(write(many(300_000)), "out.loom")
    parts = sorted(Path("out.loom").glob("spans-*"))
    assert len(parts) > 1
    assert pq.read_table(parts)["start_ns"].to_pylist() == list(range(0, 300_000_000, 1000))
    assert rows(trace, "SELECT bool_and(span_id * 1000 = start_ns AND depth = 0) FROM spans") == [
        (True,)
    ]


def edit_manifest(change):
    path = Path("out.loom/manifest.json")
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda: edit_manifest(lambda m: m.update(format_version=99, sources=0)),
            "format version 99 .* upgrade",
        ),
        (lambda: edit_manifest(lambda m: m["sources"][0].update(metadata="../secret")), "damaged"),
        (lambda: edit_manifest(lambda m: m.pop("sources")), "damaged"),
        (lambda: edit_manifest(lambda m: m.update(sources=[])), "damaged"),
        (lambda: Path("out.loom/manifest.json").write_text("{"), "damaged"),
        (lambda: Path("out.loom/manifest.json").unlink(), "no manifest.json"),
        (lambda: next(Path("out.loom").glob("spans*")).unlink(), "No such file"),
        (lambda: next(Path("out.loom").glob("spans*")).write_bytes(b"PAR1"), "has 4 bytes"),
    ],
)
def test_a_newer_or_damaged_trace_is_refused_by_name(write, damage, message):
    spanloom.convert(write(many(3)), "out.loom")
    damage()
    with pytest.raises(spanloom.TraceError, match=f"^out.loom.*{message}"):
        spanloom.open("out.loom")


def test_distinct_names_are_stored_plainly_and_read_as_labels(load, tmp_path):
    names = [f"n{number}" for number in range(12_000)]
    trace = load([span(name, at, 1) for at, name in enumerate(names)])
    trace.save(tmp_path / "out.json")
    with spanloom.open(tmp_path / "out.json") as again:
        assert rows(again, "SELECT name FROM spans ORDER BY start_ns") == [(n,) for n in names]


def test_flows_join_alike_whether_or_not_their_ids_are_simple(load):
    source = random.Random(0)
    ends = [
        event(source.choice("sssffft"), f"n{at}", at, id=source.randrange(900), tid=at % 3)
        for at in source.sample(range(2000), 2000)
    ]
    trace = load(ends)
    by_windows = rows(trace, flows.joined(trace._stored.stored("flow_ends")))
    assert rows(trace, "FROM flows") == by_windows
    assert len(by_windows) > 1000


def test_a_file_is_converted_once_and_nested_only_on_need(write, cache):
    path = write([span("a", 0, 2), event("s", id=1)])
    assert rows(spanloom.open(path), TOTAL) == [(1, 2000)]
    (entry,) = entries(cache)
    manifest = (entry / "manifest.json").read_bytes()
    trace = spanloom.open(path)
    assert rows(trace, "SELECT count(*) FROM (SELECT * FROM spans) WHERE name <> 'depth'") == [(1,)]
    assert entries(cache) == [entry]
    assert (entry / "manifest.json").read_bytes() == manifest


@pytest.mark.parametrize(
    "query",
    [
        "SELECT s.depth FROM spans s",
        "SELECT COLUMNS('^dep') FROM spans",
        "SELECT (to_json(s) ->> 'depth')::INT FROM spans s",
        "SELECT 0 FROM spans WHERE parent_id IS NULL",
        "SELECT 0 WHERE 2000 IN (SELECT self_ns FROM spans)",
        "SELECT sum(depth) OVER (ORDER BY name) FROM spans JOIN tracks USING (track_id)",
        "SELECT count(*) FROM flows",
        "CREATE TABLE kept AS FROM spans; SELECT depth FROM kept",
        "CREATE TEMP VIEW v AS FROM spans; SELECT depth FROM v -- a comment",
        "SELECT a FROM (PIVOT spans ON name USING max(depth) GROUP BY track_id)",
        "PREPARE p AS SELECT depth FROM spans; EXECUTE p",
    ],
)
def test_derived_data_is_there_however_it_is_asked_for(load, query):
    assert rows(load([span("a", 0, 2)]), query) == [(0,)]


@pytest.mark.parametrize(
    "condition", ["category = 'c'", "from_ns > 0", "to_track IS NOT NULL", "flow_id IN ('1', '2')"]
)
def test_a_condition_on_flows_does_not_hide_them(load, condition):
    trace = load([event("s", ts=1, id=1, cat="c"), event("f", ts=2, id=1, cat="c")])
    assert rows(trace, f"SELECT count(*) FROM flows WHERE {condition}") == [(1,)]


def test_a_file_rewritten_in_place_is_never_read_stale(write):
    path = write([span("a", 0, 1)])
    stamps = path.stat()
    for duration in range(1, 10):
        with path.open("r+b") as file:
            file.write(as_bytes([span("a", 0, duration)]))
        os.utime(path, ns=(stamps.st_atime_ns, stamps.st_mtime_ns))
        assert rows(spanloom.open(path), "SELECT self_ns FROM spans") == [(duration * 1000,)]


@pytest.mark.parametrize(("rewrites", "expected"), [(1, {}), (9, {"changed_while_read": 1})])
def test_a_file_rewritten_while_it_is_read(write, monkeypatch, rewrites, expected):
    path, durations, add = (
        write([span("a", 0, 1)]),
        iter(range(2, 2 + rewrites)),
        writer.TraceWriter.add,
    )

    def rewrite_then_add(self, batch):
        if batch.table == "spans" and (duration := next(durations, None)):
            path.write_bytes(as_bytes([span("a", 0, duration)]))
        add(self, batch)

    monkeypatch.setattr(writer.TraceWriter, "add", rewrite_then_add)
    trace = spanloom.open(path)
    assert notices(trace) == expected
    assert rows(trace, TOTAL) == [(1, 1000 * (1 + min(rewrites, conversion._ATTEMPTS)))]


def test_processes_that_open_one_file_at_once_share_the_work(write, cache):
    path = write(many(400_000))
    command = [SPANLOOM, "sql", path, "SELECT sum(self_ns)", "--format", "csv"]
    command[3] += " FROM spans"
    running = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [each.communicate()[0].split()[-1] for each in running] == ["400000000"] * 4
    assert len(list(cache.iterdir())) == 2  # the conversion and its nesting


def test_threads_can_share_a_trace(load):
    trace = load(many(1000))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(
            lambda query: rows(trace, query), [TOTAL, TOTAL.replace("duration", "self")] * 4
        )
    assert list(found) == [[(1000, 1_000_000)]] * 8


@pytest.mark.parametrize("arguments", [("sql", "SELECT 1"), ("convert", "-o", "out.loom")])
def test_a_killed_conversion_leaves_nothing_wrong(write, run, tmp_path, arguments):
    path = write(many(3_000_000))
    with subprocess.Popen([SPANLOOM, arguments[0], path, *arguments[1:]]) as converting:
        wait_for(lambda: any(tmp_path.rglob(".*.partial/spans-*")))
        converting.kill()
    assert not os.path.exists("out.loom")
    assert run(arguments[0], path, *arguments[1:]).returncode == 0
    assert not any(tmp_path.rglob("*.partial"))
    assert rows(spanloom.open(path if arguments[0] == "sql" else "out.loom"), TOTAL) == [
        (3 * 10**6, 3 * 10**9)
    ]


def test_input_folders_are_never_written_to(write, tmp_path):
    folder = tmp_path / "it's a=1 [x]*"
    spanloom.convert(path := write(many(5)), folder / "a.loom")
    shutil.copy(path, folder / "a.json")
    everything = [folder, *folder.rglob("*")]
    for each in everything:
        each.chmod(0o555)
    before = [each.stat().st_ctime_ns for each in everything]
    for name in ("a.json", "a.loom"):
        trace = spanloom.open(folder / name)
        assert trace.sql("FROM spans").shape == (5, 12)
        assert trace.summary()["by_self"].num_rows == 5
    assert [each.stat().st_ctime_ns for each in everything] == before


def test_the_cache_evicts_the_longest_unused_but_nothing_open(write, cache, monkeypatch):
    cache.mkdir()
    (bystander := cache / "notes.txt").write_text("not spanloom's")
    monkeypatch.setenv("SPANLOOM_CACHE_MAX_MB", "0")
    kept = spanloom.open(write(many(1)))
    for count in range(2, 6):
        spanloom.open(write(many(count))).close()
    assert len(entries(cache)) == 2
    assert rows(kept, TOTAL) == [(1, 1000)]
    assert bystander.exists()


@pytest.mark.parametrize("lost", ["spans*", "manifest.json", "nesting*", "overview", "lock", "*"])
def test_a_cache_entry_that_lost_a_file_is_rebuilt(write, cache, lost):
    path = write(many(5))
    spanloom.open(path).summary()
    for file in list(cache.glob(f"*/{lost}")):
        file.unlink()
    trace = spanloom.open(path)
    assert trace.summary()["by_self"].num_rows == trace.sql("FROM spans").num_rows == 5


def test_a_pipe_leaves_nothing_in_the_cache(cache):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[many(100_000)]).start()
    with spanloom.open("pipe") as trace:
        assert rows(trace, "SELECT sum(self_ns) FROM spans") == [(10**8,)]
        trace.save("saved.loom")
    assert list(cache.iterdir()) == []
    assert rows(spanloom.open("saved.loom"), TOTAL) == [(100_000, 10**8)]
    with pytest.raises(spanloom.TraceError, match="closed"):
        trace.sql(TOTAL)


@pytest.mark.parametrize("arguments", [("sql", "SELECT 1"), ("convert", "-o", "out.loom")])
def test_a_failing_disk_gives_one_line_and_leaves_nothing(write, run, tmp_path, arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    done = run(arguments[0], write(many(1000)), *arguments[1:], preexec_fn=limit)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "too large" in done.stderr
    assert not any(tmp_path.rglob("*.parquet"))


def test_memory_does_not_grow_with_the_file():
    def peak_mb(pieces):
        command = [SPANLOOM, "convert", "-", "-o", f"{pieces}.loom"]
        launcher = (
            f"import resource, subprocess as s; s.run({command}); print(resource.getrusage(-1)[2])"
        )
        piece = (
            as_bytes([span("a", i, 1, args={"text": "x" * 100}) for i in range(50_000)])[1:-1]
            + b","
        )
        with subprocess.Popen([sys.executable, "-c", launcher], stdin=-1, stdout=-1) as converting:
            converting.stdin.writelines([b"[", *[piece] * pieces])
            peak = int(converting.communicate()[0]) / (2**20 if sys.platform == "darwin" else 2**10)
        assert rows(spanloom.open(f"{pieces}.loom"), "SELECT count(*) FROM spans") == [
            (50_000 * pieces,)
        ]
        return peak

    assert peak_mb(200) < peak_mb(40) + 150
