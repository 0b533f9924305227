import gzip
import json
import random
import shutil
from pathlib import Path

import pytest
from support import messages, notices, rows, span, value
from xrt_support import DEVICE, HOST, call, fuzz_xrt, random_dumps, read_dumps, run_summary, vtf

import spanloom
from spanloom.formats.xrt import vtf as reader
from spanloom.model.errors import TraceError

SPANS = "SELECT name, start_ns, duration_ns FROM spans ORDER BY start_ns, name"
ONE = vtf(call(1, 5, 1_000_007))


def folder_of(name="run", /, **files):
    for key, text in files.items():
        (path := Path(name, key)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(name)


def figures(trace):
    spans = "SELECT name, count(*), sum(duration_ns) FROM spans WHERE NOT unfinished GROUP BY 1"
    ((first_ns, last_ns),) = rows(
        trace,
        """SELECT min(t), max(t) FROM (
               SELECT unnest([start_ns, start_ns + duration_ns]) AS t FROM spans
               UNION ALL SELECT time_ns FROM marks)""",
    )
    return {
        "first_ns": first_ns,
        "last_ns": last_ns,
        "spans": {name: {"count": n, "total_ns": ns} for name, n, ns in rows(trace, spans)},
        "unfinished": dict(
            rows(trace, "SELECT name, count(*) FROM spans WHERE unfinished GROUP BY 1")
        ),
        "ends_without_start": notices(trace).get("unmatched_end", 0),
        "marks": dict(rows(trace, "SELECT name, count(*) FROM marks GROUP BY 1")),
        "distinct_dependencies": value(trace, "SELECT count(from_ns + to_ns) FROM flows"),
    }


def test_real_files_give_what_is_expected_alone_and_together(corpus):
    root = corpus / "amd/xrt"
    expected = json.loads((root / "expected.json").read_bytes())
    for name, wanted in expected["files"].items():
        trace = spanloom.open(root / name)
        assert figures(trace) == wanted, name
        assert notices(trace).keys() <= {"unfinished_span"}
    for run in sorted(summary.parent for summary in root.glob("*/xrt.run_summary")):
        files = [each for name, each in expected["files"].items() if (root / name).parent == run]
        total = sum(each["total_ns"] for file in files for each in file["spans"].values())
        empty = sum((root / name).parent == run for name in expected["empty_files"])
        loose = shutil.copytree(run, run.name, ignore=shutil.ignore_patterns("*.run_summary"))
        for trace in map(spanloom.open, (run, run / "xrt.run_summary", loose)):
            assert (value(trace, "SELECT sum(duration_ns) FROM spans") or 0) == total
            assert notices(trace).get("not_written", 0) == empty
            assert notices(trace).keys() <= {"not_written", "unfinished_span"}


@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
def test_random_events_are_read_back_and_damage_does_no_harm(monkeypatch, block_bytes):
    monkeypatch.setattr(reader, "BLOCK_BYTES", block_bytes)
    for seed in range(25):
        fuzz_xrt(random.Random(seed))
        dumps, spans = random_dumps(random.Random(seed))
        found, told = read_dumps([b"".join(dumps)])
        assert found == spans and told.keys() <= {"unfinished_span"}


def test_a_cut_anywhere_keeps_whole_lines_and_says_so():
    whole = vtf([*call(1, 5, 9), *call(3, 10, 1234)]).encode()
    for size in range(1, whole.index(b"DEPENDENCIES") + 12):
        spans, told = read_dumps([whole[:size]])
        assert told["cut_off"] == 1 and "skipped_event" not in told
        assert spans.keys() <= {("f", 5, 4), ("f", 10, 1224), ("f", 5, None), ("f", 10, None)}


def test_device_rows_become_named_tracks_and_fields_become_arguments(load):
    events = call(1, 10, 90, 1, "KERNEL,1,2") + call(3, 20, 30, 2, "KERNEL_STALL_EXT_MEM")
    events += call(5, 40, 50, 3, "KERNEL_READ,3") + call(7, 60, 70, 8, "NEW_KIND,5,6")
    trace = load(vtf(events, ["add", "add_1", "DDR"], rows=DEVICE))
    query = "SELECT thread, name, category, args FROM spans JOIN tracks USING (track_id)"
    assert rows(
        trace, f"{query} WHERE (process, kind) = ('card-0', 'device') ORDER BY start_ns"
    ) == [
        ("add_1 / Executions", "add_1", "kernel", '{"kernel":"add"}'),
        (
            "add_1 / Stall / External Memory Stall",
            "KERNEL_STALL_EXT_MEM",
            "kernel_stall_ext_mem",
            "{}",
        ),
        ("add_1 / gmem (a,b) / Read Channel", "KERNEL_READ", "kernel_read", '{"memory":"DDR"}'),
        ("row 8", "NEW_KIND", "new_kind", '{"more":"5,6"}'),
    ]


def test_a_label_may_look_like_another_entry_or_a_section(load):
    labels = ["a\n3,y", "b\nEVENTS\nc", "m", "z"]
    events = [e for n in range(4) for e in call(2 * n + 1, n, 9, rest=f"USER_RANGE,{n + 1}")]
    assert [name for name, _, _ in rows(load(vtf(events, labels)), SPANS)] == labels


def test_dependencies_become_flows_once_and_forwards(load):
    events = call(1, 10, 20, 2, "WRITE_BUFFER,8") + call(3, 30, 40, 1, "KERNEL_ENQUEUE,1")
    trace = load(vtf(events, links=[(3, 2), (3, 2), (2, 99)]))
    assert rows(trace, "SELECT from_track, from_ns, to_track, to_ns FROM flows") == [(1, 20, 0, 30)]
    assert notices(trace) == {"skipped_event": 1}


def test_bad_lines_are_counted(load):
    text = vtf([*call(1, 5, 9), (4, 3, 9, 1, "API_CALL"), *call(5, 20, 10)])
    trace = load(text.replace("EVENTS\n", "EVENTS\n9,0,soon,1,API_CALL\nWhat\n9,0,1.0,1,\n"))
    assert rows(trace, SPANS) == [("f", 5, 4), ("f", 20, None)]
    assert notices(trace) == {"skipped_event": 3, "unmatched_end": 1, "unfinished_span": 1}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", ",,,\r\n").replace("0.000005", "5E-06"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(load, saved):
    trace = load(saved(ONE))
    assert rows(trace, SPANS) == [("f", 5, 1_000_002)] and not notices(trace)


def test_a_spreadsheets_quotes_are_undone_and_its_numbers_are_not_taken_for_ids(load):
    events = call(1, 5, 9) + call(3, 10, 12, rest="API_CALL,1.0")[:1]
    trace = load(vtf(events, ['"say ""hi""",b']).replace("\n", ",,\n"))
    assert rows(trace, SPANS) == [('say "hi",b', 5, 4)] and notices(trace) == {"skipped_event": 1}


def test_dumps_pair_in_the_order_of_their_numbers_though_rows_move():
    start, end = call(1, 5, 50, 2, "READ_BUFFER,8")
    moved = [HOST[0], HOST[1], "Static_Row,2,Queue", "Dynamic_Row,3,Reads", HOST[-1]]
    files = {"9-opencl_trace.csv": vtf([start]), "opencl_trace.csv": vtf([])}
    files["10-opencl_trace.csv"] = vtf([(*end[:3], 3, "READ_BUFFER")], rows=moved)
    trace = spanloom.open(folder_of(**files))
    assert rows(trace, SPANS) == [("READ_BUFFER", 5, 45)] and not notices(trace)


@pytest.mark.parametrize("listed", ["out/native_trace.csv", "/gone/out/native_trace.csv"])
def test_a_run_is_one_source_and_is_never_read_stale(listed):
    home = "out/" * listed.startswith("out")
    files = {"xrt.run_summary": run_summary(listed), f"{home}native_trace.csv": ONE, "host": "ELF"}
    run = folder_of(**files)
    for opened in (run, run / "xrt.run_summary"):
        assert rows(spanloom.open(opened), SPANS) == [("f", 5, 1_000_002)]
    folder_of(**{f"{home}user_events.csv": vtf(call(1, 9, 10, rest="USER_RANGE,1"))})
    folder_of(**{f"{home}native_trace.csv": ONE.replace("1,f", "1,g")})
    for trace in map(spanloom.open, (run, run / "xrt.run_summary")):
        assert rows(trace, SPANS) == [("g", 5, 1_000_002), ("f", 9, 1)] and not notices(trace)
        assert rows(trace, "SELECT DISTINCT rank FROM tracks") == [(None,)]


def test_what_a_run_lacks_or_has_left_over_is_named():
    profile = "Profile Summary\nMsec since Epoch: 5000\nProfiled application: app\n\n"
    profile += "TRACE_BUFFER_FULL,card-0,true\nAPPLICATION_RUN_TIME_MS,all,1.5,\n"
    listed = "native_trace.csv", "summary.csv", "device_trace_0.csv", "2-native_trace.csv"
    files = {"native_trace.csv": ONE, "2-native_trace.csv": "", "summary.csv": profile}
    files |= {
        "xrt.run_summary": run_summary(*listed),
        "opencl_trace.csv": vtf(call(1, 1, 2), pid=6),
    }
    trace = spanloom.open(folder_of(**files))
    assert rows(trace, SPANS) == [("f", 5, 1_000_002)]
    assert notices(trace) == {"device_buffer_full": 1, "skipped_file": 2}
    assert "device_trace_0.csv is missing; opencl_trace.csv is left from another" in messages(trace)
    assert trace.metadata["baseTimeNanoseconds"] == 4_998_500_000
    assert rows(trace, "SELECT DISTINCT process, pid FROM tracks") == [("app", "7")]


def test_an_earlier_runs_dumps_are_left_out_though_its_process_had_the_same_id():
    files = {"opencl_trace.csv": ONE, "2-opencl_trace.csv": vtf(call(3, 7, 8))}
    trace = spanloom.open(
        folder_of(**files, **{"xrt.run_summary": run_summary(min(files, key=len))})
    )
    assert rows(trace, SPANS) == [("f", 5, 1_000_002)]
    assert "2-opencl_trace.csv is left from another run" in messages(trace)


def test_runs_and_other_traces_in_a_folder_are_ranks():
    files = {"rank0/native_trace.csv": ONE, "rank0/user_events.csv": ONE, "rank0/notes.csv": "a,b"}
    files |= {
        "rank1/native_trace.csv": ONE,
        "rank1/xrt.run_summary": run_summary("native_trace.csv"),
    }
    trace = spanloom.open(folder_of(**files, **{"rank2.json": json.dumps([span("a", 1, 1)])}))
    query = "SELECT rank, count(*) FROM spans JOIN tracks USING (track_id) GROUP BY 1 ORDER BY 1"
    assert rows(trace, query) == [(0, 2), (1, 1), (2, 1)]


def test_raw_words_open_alone_and_within_a_run(corpus):
    alone = spanloom.open(words := corpus / "amd/aie/core-events.txt")
    count = value(alone, "SELECT count(*) FROM spans")
    files = {"native_trace.csv": ONE, "aie_trace_0_0.txt": words.read_text()}
    assert value(spanloom.open(folder_of(**files)), "SELECT count(*) FROM spans") == count + 1 > 9
    summary = folder_of(**{"xrt.run_summary": run_summary(*files)}) / "xrt.run_summary"
    assert value(spanloom.open(summary), "SELECT count(*) FROM spans") == count + 1
    assert "skipped_file" not in notices(spanloom.open(summary))
    folder_of(**{"aie_event_runtime_config.json": "{"})
    for opened in (summary, "run/aie_trace_0_0.txt"):
        assert "aie_event_runtime_config.json" in messages(spanloom.open(opened))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("default.aierun_summary", "<ENTRY>\n{}\n</ENTRY>\n", "only an index of reports"),
        ("xrt.run_summary", run_summary("a.csv")[:-9], "the run summary is damaged"),
        ("xrt.run_summary", run_summary("a.csv"), "has no trace: a.csv is missing"),
        ("native_trace.csv", ONE.replace(",", ";"), "separators were changed"),
        ("native_trace.csv", f"My run\n{ONE}", "layout or separators were changed"),
        ("summary.csv", "Profile Summary\n", "no events; open its folder"),
        ("native_trace.csv", "", "only when the program exits cleanly"),
        ("native_trace.csv", ONE.replace(",ms", ",us"), "only ms is known"),
    ],
)
def test_what_is_no_trace_is_refused_by_name(name, text, cause):
    run = folder_of(**{name: text})
    with pytest.raises(TraceError, match=f"{name}: .*{cause}"):
        spanloom.open(run / name)
    if name.endswith("_summary"):
        with pytest.raises(TraceError, match=cause):
            spanloom.open(run)


def test_kernels_and_transfers_are_one_card_s_work(corpus):
    trace = spanloom.open(corpus / "amd/xrt/versal-fft2d")
    (row,) = trace.analysis("breakdown").to_pylist()
    kernel_ns = value(trace, "SELECT sum(duration_ns) FROM spans WHERE category = 'kernel'")
    assert (row["device"], row["compute_ns"], row["activities"]) == ("edge-0", kernel_ns, 5)
    assert trace.analysis("copies")["direction"].to_pylist() == ["HtoD", "DtoH"]
    trace = spanloom.open(corpus / "amd/xrt/alveo-opencl")
    kernel_ns = value(trace, "SELECT sum(duration_ns) FROM spans WHERE name = 'KERNEL_ENQUEUE'")
    assert trace.analysis("breakdown")["compute_ns"].to_pylist() == [kernel_ns]
