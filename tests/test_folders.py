"""Folders that mix a trace with what was made from it, or clocks that have nothing in common."""

import gzip
import os
import random
import shutil
from pathlib import Path

import pytest
from armnn_stream import random_stream
from support import as_bytes, event, messages, notices, rows, span, value, wait_for
from xrt_support import call, run_summary, vtf

import spanloom

EVENTS = [span("ab"[n % 2], n, 1, tid=7001 + n % 3) for n in range(600)]
FILTERS = [{"from_ns": 500_000}, {"to_ns": 9000}, {"names": "a"}, {"tracks": "7002"}]
EPOCH_NS = 1_712_195_495 * 10**9
STARTS = """SELECT min(start_ns) FROM spans JOIN tracks USING (track_id)
            GROUP BY rank ORDER BY rank"""


def put(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(content))
    return path


def count(path="d"):
    with spanloom.open(path) as trace:
        return value(trace, "SELECT count(*) FROM spans")


def xrt_run(folder, zero_ns=None):
    put(f"{folder}/native_trace.csv", vtf(call(1, 5, 900)))
    if zero_ns:
        said = f"Msec since Epoch: {zero_ns // 10**6 + 2}\nAPPLICATION_RUN_TIME_MS,all,2,\n"
        put(f"{folder}/summary.csv", f"Profile Summary\n{said}")


@pytest.mark.parametrize("source", ["run.json", "run.json.gz", "run.loom"])
def test_no_part_counts_beside_its_source_or_takes_its_place(source):
    if source.endswith(".loom"):
        Path("d").mkdir()
        spanloom.convert(put("run.json", EVENTS), "d/run.loom").close()
    else:
        put(f"d/{source}", gzip.compress(as_bytes(EVENTS)) if "gz" in source else EVENTS)
    trace = spanloom.open(f"d/{source}")
    names = [f"run{ending}" for ending in (".json", ".json.gz", ".pftrace", ".loom")]
    for name, chosen in zip(names, FILTERS, strict=True):
        trace.select(**chosen).save(f"d/part-{name}" if name == source else f"d/{name}")
    trace.select(names="b").slice("d", max_mb=0.01)
    assert count() == 600 and not notices(spanloom.open("d"))


def test_what_is_made_from_an_export_is_known_too():
    trace = spanloom.open(put("d/run.json", EVENTS))
    trace.save("d/once.pftrace")
    spanloom.convert("d/once.pftrace", "d/twice.json").select(names="a").save("d/a.json")
    spanloom.convert("d/a.json", "d/a.loom").select(to_ns=9000).save("d/early.json")
    first, *_ = trace.slice("d/cut", max_mb=0.02)["slices"]
    spanloom.convert("d/cut", "d/joined.loom")
    spanloom.convert(f"d/cut/{first['file']}", "d/first.loom")
    assert count() == 600
    for name in ("run.json", "once.pftrace", "twice.json"):
        Path("d", name).unlink()
    shutil.rmtree("d/joined.loom")
    assert count() == 600
    Path("d/cut", first["file"]).unlink()
    trace.save("d/whole.json")
    assert count() == 600


def test_without_their_source_different_parts_all_count_and_equal_ones_once():
    trace = spanloom.open(put("run.json", EVENTS))
    Path("d").mkdir()
    for name in ("d/early.json", "d/again.pftrace"):
        trace.select(to_ns=100_000).save(name)
    trace.select(from_ns=550_000).save("d/late.loom")
    assert count() == 150


def test_a_file_of_a_set_is_a_part_of_it():
    for number in range(2):
        put(f"d/msprof_slice_{number}_20260101000000.json", EVENTS[number::2])
    spanloom.open("d").select(names="a").save("d/part.json")
    spanloom.convert("d/msprof_slice_1_20260101000000.json", "d/one.loom")
    assert count() == 600
    xrt_run("x")
    put("x/user_events.csv", vtf(call(1, 9, 10, rest="USER_RANGE,1")))
    spanloom.convert("x/native_trace.csv", "x/native.loom")
    assert count("x") == 2
    put("x/xrt.run_summary", run_summary("native_trace.csv", "user_events.csv"))
    spanloom.open("x").select(to_ns=2).save("x/early.json")
    assert count("x") == 2


def test_decoded_words_count_once_beside_their_file(corpus, run):
    words = put("d/words.txt", (corpus / "amd/aie/core-events.txt").read_bytes())
    assert run("aie", "decode", words, "-o", "d/run.loom").returncode == 0
    assert count() == count("d/run.loom")


def test_an_xrt_run_with_no_time_of_day_starts_with_those_that_have_one():
    xrt_run("d/rank0", EPOCH_NS + 10**9)
    xrt_run("d/rank1")
    xrt_run("d/rank2", EPOCH_NS)
    trace = spanloom.open("d")
    assert [start - EPOCH_NS for (start,) in rows(trace, STARTS)] == [10**9 + 5, 5, 5]
    assert notices(trace) == {"clocks_unaligned": 3}
    assert "no time of day in rank1/native_trace.csv" in messages(trace)


@pytest.mark.parametrize("base_ns", [0, EPOCH_NS])
def test_any_undated_trace_starts_with_the_dated_and_keeps_to_its_own_kind(base_ns):
    dated = [span("lost", 0, 1)] * (not base_ns) + [span("a", (EPOCH_NS - base_ns) // 1000 + 7, 1)]
    put("d/rank0.json", {"baseTimeNanoseconds": base_ns, "traceEvents": dated})
    put("d/rank1.json", [span("up", 10**12, 1)])
    put("d/rank2.json", [span("up", 10**12 + 3, 1), event("i", ts=10**12 + 4)])
    put("d/rank3.bin", random_stream(random.Random(1))[0])
    trace = spanloom.open("d")
    times = """SELECT min(start_ns) FROM (
                   SELECT track_id, start_ns FROM spans
                   UNION ALL SELECT track_id, time_ns FROM marks
                   UNION ALL SELECT track_id, time_ns FROM samples)
               JOIN tracks USING (track_id) WHERE start_ns <> 0 GROUP BY rank ORDER BY rank"""
    assert [start - EPOCH_NS for (start,) in rows(trace, times)] == [7000, 7000, 10_000, 7000]
    assert "no time of day in rank1.json and 2 more" in messages(trace)


def test_among_undated_traces_only_those_on_a_clock_of_their_own_move(corpus):
    put("d/rank0.json", [span("up", 10**12, 1)])
    put("d/rank1.json", [span("up", 10**12 + 3, 1)])
    xrt_run("d/rank2")
    shutil.copy(corpus / "amd/aie/core-events.txt", "d/rank3.txt")
    assert [start - 10**15 for (start,) in rows(spanloom.open("d"), STARTS)] == [0, 3000, 0, 0]


@pytest.mark.parametrize("name", ["all.json", "all.pftrace", "part.loom"])
def test_an_export_of_several_ranks_does_not_get_their_base_time_again(name):
    for path in ("run/rank0.json", "run/rank1.json", "d/rank2.json"):
        put(path, {"baseTimeNanoseconds": EPOCH_NS, "traceEvents": [span("a", 1, 1)]})
    trace = spanloom.open("run")
    (trace.select(names="a") if "part" in name else trace).save(f"d/{name}")
    assert rows(spanloom.open("d"), STARTS) == [(EPOCH_NS + 1000,)] * 3


def test_files_that_differ_only_in_content_are_told_apart():
    for rank, name in enumerate("ab"):
        os.utime(put(f"d/rank{rank}/trace.json", [span(name, 1, 1)]), (0, 0))
    for rank in range(2):
        spanloom.convert(f"d/rank{rank}/trace.json", f"d/rank{rank}/trace.loom").close()
        assert count() == 2
        Path(f"d/rank{rank}/trace.json").unlink()
        assert count() == 2


def test_slices_of_one_set_in_several_folders_all_count():
    listed = spanloom.open(put("run.json", EVENTS)).slice("cut", max_mb=0.02)["slices"]
    for number, each in enumerate(listed):
        put(
            f"d/{'xy'[number > 0]}{number > 1}/{each['file']}",
            Path("cut", each["file"]).read_bytes(),
        )
    assert len(listed) > 2 and count() == 600


def test_what_is_saved_of_a_growing_recording_counts_once_and_never_replaces_it():
    Path("d").mkdir()
    with spanloom.record("d/run.loom"):
        with spanloom.span("early"):
            pass
        wait_for(lambda: count("d/run.loom"))
        for name in ("d/a.json", "d/b.loom"):
            spanloom.open("d/run.loom").save(name)
        with spanloom.span("late"):
            pass
    assert count() == 2


def test_a_part_is_only_of_the_ranks_that_it_holds():
    for rank in range(2):
        put(f"d/rank{rank}.json", EVENTS)
    spanloom.open("d").select(tracks="rank 0").save("d/only.json")
    Path("d/rank1.json").unlink()
    assert count() == 600


def test_the_sources_of_one_trace_move_together():
    put("u/rank0.json", [span("a", 10**12, 1)])
    spanloom.open(put("b.json", [span("b", 10**12 + 5, 1)])).save("u/rank1.pftrace")
    put("d/rank2.json", [span("c", EPOCH_NS // 1000, 1)])
    spanloom.open("u").save("d/both.loom")
    assert [start - EPOCH_NS for (start,) in rows(spanloom.open("d"), STARTS)] == [0, 5000, 0]


@pytest.mark.parametrize("base_ns", [0, EPOCH_NS - 10**15])
@pytest.mark.parametrize("name", ["d", "all.json", "all.pftrace", "all.loom", "slices"])
def test_a_lost_time_stays_lost_when_its_trace_is_moved(base_ns, name):
    put("d/rank0.json", [span("dated", EPOCH_NS // 1000, 1)])
    events = [span("lost", 0, 1), span("kept", 10**12, 1000)]
    put("d/rank1.json", {"baseTimeNanoseconds": base_ns, "traceEvents": events})
    if name != "d":
        spanloom.open("d").slice(name) if name == "slices" else spanloom.open("d").save(name)
    trace = spanloom.open(name)
    starts = {"dated": EPOCH_NS, "kept": EPOCH_NS, "lost": 0}
    for columns in ("name, start_ns", "name, start_ns + 0 * depth"):
        assert dict(rows(trace, f"SELECT {columns} FROM spans")) == starts
    assert trace.summary()["overview"]["duration_ns"].to_pylist() == [10**6]


def test_a_wider_stretch_keeps_what_a_narrower_one_carried():
    source = put("c.json", [span("long", 1, 10**6), event("C", "heap", 10, args={"value": 7})])
    spanloom.open(source).select(from_ns=500_000_000).save("narrow.json")
    for chosen in ({"from_ns": 100_000_000}, {"from_ns": 600_000_000, "names": "heap"}):
        ((*_, time_ns, carried),) = (
            spanloom.open("narrow.json").select(**chosen).metadata["carried_over"]
        )
        assert (time_ns, carried) == (1000 + max(500_000_000, chosen["from_ns"]), "7.0")
