"""Folders of ranks: one trace, one clock, stragglers, and a Dask cluster."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
import threading
from functools import partial
from importlib.util import find_spec
from urllib.parse import parse_qsl

import pytest
from support import event, messages, needs, notices, rows, span, wait_for
from training import save, train
from viewing import Client

import spanloom

STRAGGLING = """
import os, sys, time, torch, torch.distributed as dist
rank = int(sys.argv[1])
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)
with torch.profiler.profile() as profiler:
    for step in range(6):
        with torch.profiler.record_function(f"ProfilerStep#{step}"):
            with torch.profiler.record_function("prepare"):
                time.sleep(0.1 if rank else 0.01)
            dist.all_reduce(torch.ones(1000))
profiler.export_chrome_trace(f"ranks/{rank}.json")
os._exit(0)  # Gloo's threads can abort an interpreter that is shutting down
"""


def test_a_folder_is_one_trace_whose_ranks_do_not_mix(tmp_path, write):
    (folder := tmp_path / "run").mkdir()
    for rank in range(3):
        events = [
            span("outer", 0, 9, args={"correlation": 1}),
            span("inner", 1, rank + 1),
            event("i", f"mark {rank}", 3),
        ]
        events += [event("s", id=1), event("f", ts=2, id=1), event("C", "c", 1, args={"v": rank})]
        text = json.dumps(
            {"baseTimeNanoseconds": 10**18 + rank, "host_name": "h", "traceEvents": events}
        )
        write(gzip.compress(text.encode()), f"run/rank-{2 - rank}.json.gz")
    write('{"lr": 1}', "run/config.json")
    write("[1, 2]", "run/losses.json")
    write(os.urandom(999), "run/weights")
    opened = spanloom.open(folder)
    for trace in (opened, spanloom.convert(folder, "all.loom")):
        query = """SELECT rank, a.start_ns, a.self_ns, b.name FROM spans a JOIN spans b
            ON b.parent_id = a.span_id
                   JOIN tracks t ON t.track_id = a.track_id ORDER BY a.span_id"""
        assert rows(trace, query) == [
            (n, 10**18 + 2 - n, 6000 + 1000 * n, "inner") for n in range(3)
        ]
        assert rows(trace, "SELECT count(DISTINCT correlation) FROM spans") == [(3,)]
        assert rows(trace, "SELECT count(*) FROM flows WHERE from_track = to_track") == [(3,)]
        assert notices(trace) == {}
        with trace.view(browser=False) as viewer:
            client = Client(viewer.url)
            assert [track["rank"] for track in client.ask("outline", known=0)["tracks"]] == [
                0,
                1,
                2,
            ]
            assert client.ask("details", id="s5")["event"]["start"] == str(10**18 + 1000)
            assert client.ask("details", id="m2")["name"] == "mark 0"
            assert client.ask("sql", query="SELECT max(depth) FROM spans")["rows"] == [["1"]]


def test_a_folder_is_never_stale_and_counts_no_run_twice(tmp_path, write):
    (folder := tmp_path / "run").mkdir()
    with pytest.raises(spanloom.TraceError, match="no trace file"):
        spanloom.open(folder)
    first = write([span("a", 5, 1)], "run/a.json")
    write(gzip.compress(first.read_bytes()), "run/a.json.gz")
    assert rows(
        spanloom.open(folder), "SELECT start_ns, rank FROM spans JOIN tracks USING (track_id)"
    ) == [(5000, None)]
    spanloom.convert(first, folder / "a.loom").close()
    write([span("b", 1, 1)], "run/b.json")
    write("oops", "run/rank7.trace.json")
    trace = spanloom.open(folder)
    assert rows(trace, "SELECT name, rank FROM spans JOIN tracks USING (track_id) ORDER BY 2") == [
        ("a", 0),
        ("b", 1),
    ]
    assert notices(trace) == {"guessed_rank": 2, "skipped_file": 1, "clocks_unaligned": 2}
    assert "rank7.trace.json" in messages(trace)


def test_clocks_are_aligned_and_the_slowed_rank_is_named(tmp_path):
    folder = save(tmp_path / "run", train(ranks=4, slow=2), skews=[0, 7000, -300, 10**6])
    trace = spanloom.open(folder)
    ends = "SELECT count(DISTINCT start_ns + duration_ns) FROM spans WHERE name LIKE 'nccl%'"
    assert rows(trace, ends) == [(6,)]
    assert notices(trace) == {"clocks_aligned": 4}
    found = {name: table.to_pylist() for name, table in trace.analyze().items()}
    assert [(row["step"], row["rank"]) for row in found["stragglers"]] == [(n, 2) for n in range(6)]
    assert {(row["last_rank"], row["wait_ns"]) for row in found["late_collectives"]} == {
        (2, 4_000_000)
    }
    (finding,) = found["findings"]  # the waiting is not also exposed communication
    assert (finding["kind"], finding["rank"], finding["cost_ns"]) == ("straggler", 2, 24_000_000)
    assert "24.00 ms more in gemm" in finding["evidence"]
    (reduces,) = found["collectives"]
    assert (reduces["gb_per_s"], reduces["bus_gb_per_s"]) == (40, 60)
    link = dict(parse_qsl(finding["link"]))
    linked = f"""SELECT name, rank, start_ns - {link["at"]} FROM spans JOIN tracks USING (track_id)
                 WHERE track_id = {link["track"]} AND start_ns + duration_ns = {link["until"]}"""
    assert rows(trace, linked) == [("ncclDevKernel_AllReduce", 2, 4_000_000)]


def test_a_straggler_is_not_blamed_on_spans_that_do_not_explain_it(tmp_path):
    every = train(ranks=2, slow=1, seed=1)
    for each in every[1].events:
        if each["name"] == "gemm":
            each["dur"] -= 190
    (finding, *_) = spanloom.open(save(tmp_path / "run", every)).analysis("findings").to_pylist()
    assert (finding["kind"], finding["rank"]) == ("straggler", 1)
    assert "No span explains" in finding["evidence"] and "gemm" not in finding["evidence"]


def test_even_ranks_raise_nothing_and_uneven_counts_are_remarked(tmp_path):
    every = train(ranks=3, seed=1)
    assert spanloom.open(save(tmp_path / "even", every)).analysis("findings").num_rows == 0
    every[1].events.append(
        next(each for each in every[1].events if each["name"].startswith("nccl"))
    )
    trace = spanloom.open(save(tmp_path / "uneven", every))
    assert trace.analysis("remarks")["kind"].to_pylist() == ["unmatched_collectives"]
    assert trace.analysis("late_collectives").num_rows == 5


def test_steps_count_on_through_a_rank_s_files(tmp_path):
    (rank,) = train(steps=3)
    rank.rank = 0
    trace = spanloom.open(save(tmp_path / "run", [rank, rank], skews=[10**6, 0]))
    steps = trace.analysis("steps", steps="2:5").to_pylist()
    assert sorted((row["step"], row["start_ns"] > 10**9) for row in steps) == [
        (2, False),
        (3, True),
        (4, True),
    ]


@needs(find_spec("torch"), "pip install torch")
def test_a_real_sleeping_process_is_the_straggler(write, tmp_path):
    (tmp_path / "ranks").mkdir()
    command = [sys.executable, write(STRAGGLING, "job.py")]
    on_loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    workers = [
        subprocess.Popen([*command, str(n), tmp_path / "meet"], env=on_loopback) for n in range(2)
    ]
    assert [worker.wait(120) for worker in workers] == [0, 0]
    (finding,) = spanloom.open("ranks").analysis("findings").to_pylist()
    assert (finding["kind"], finding["rank"]) == ("straggler", 1)
    assert "more in prepare" in finding["evidence"]


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(run, tmp_path, monkeypatch):
    from distributed import Client as Dask

    folder = save(tmp_path / "run", train(ranks=8, slow=5), skews=range(0, 800, 100))
    dask = [sys.executable, "-m", "dask"]
    known = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        tmp_path / "at",
    ]

    def start(name, *arguments):
        own = os.environ | {"SPANLOOM_CACHE_DIR": str(tmp_path / name), "TMPDIR": str(tmp_path)}
        return subprocess.Popen([*dask, *arguments, *known], env=own, stderr=subprocess.DEVNULL)

    started = [start("none", "scheduler", "--port", "0")]
    started += [start(f"cache{n}", "worker", "--nthreads", "1", "--no-nanny") for n in range(2)]

    def kill_midway():
        wait_for(lambda: any(tmp_path.glob("cache0/*.entry")))
        started[1].kill()

    try:
        wait_for(lambda: (tmp_path / "at").exists() and (tmp_path / "at").stat().st_size)
        address = json.loads((tmp_path / "at").read_text())["address"]
        with Dask(address) as client:
            client.wait_for_workers(2, timeout=60)
        (killer := threading.Thread(target=kill_midway)).start()
        remote = run("analyze", folder, "--format", "json", "--cluster", address)
        killer.join()
    finally:
        for process in started:
            process.kill()
            process.wait()
    assert remote.returncode == 0, remote.stderr
    assert len(list(tmp_path.glob("cache1/*.entry"))) >= 8
    monkeypatch.setenv("SPANLOOM_CACHE_DIR", str(tmp_path / "afresh"))
    assert remote.stdout == run("analyze", folder, "--format", "json").stdout
    assert json.loads(remote.stdout)["findings"][0]["rank"] == 5


def spans_by_rank(folder):
    query = "SELECT rank, count(*) FROM spans JOIN tracks USING (track_id) GROUP BY 1 ORDER BY 1"
    return rows(spanloom.open(folder), query)


def test_conversions_and_copies_count_once_and_only_they_do(tmp_path, write):
    for rank in range(2):
        (tmp_path / f"run/lora_rank8/w{rank}").mkdir(parents=True)
        write([span("a", 1, 1)] * (rank + 1), f"run/lora_rank8/w{rank}/trace.json")
    spanloom.convert("run", "run/all.loom").close()
    shutil.copytree("run/all.loom", "run/again.loom")
    assert spans_by_rank("run") == [(0, 1), (1, 2)]
    (tmp_path / "other").mkdir()
    spanloom.convert("run/lora_rank8/w1/trace.json", "other/rank1.loom").close()
    write([span("a", 1, 1)] * 3, "other/trace.json")
    assert spans_by_rank("other") == [(0, 3), (1, 2)]


def test_no_folder_s_name_hides_a_trace_and_a_broken_entry_is_told(tmp_path, write):
    exports = "run/x_ascend_pt/PROF_1/mindstudio_profiler_output"
    for folder in (
        "run/device_0",
        "run/x_ascend_pt/ASCEND_PROFILER_OUTPUT",
        exports,
        "run/bad.loom",
    ):
        (tmp_path / folder).mkdir(parents=True)
    write([span("a", 1, 1)], "run/device_0/w.json")
    for name in ("msprof_20260101", "msprof_slice_0_20260202", "msprof_slice_1_20260202"):
        write([span("a", 1, 1)], f"{exports}/{name}.json")
    write("{", "run/bad.loom/manifest.json")
    os.symlink("gone", "run/rank5.json")
    assert spans_by_rank("run") == [(0, 1), (1, 2)]
    assert notices(spanloom.open("run"))["skipped_file"] == 2


def test_ranks_are_matched_by_their_steps_names_and_overlapping_waits_count_once(tmp_path):
    every = train(ranks=2, slow=1, steps=4)
    for each in every:
        each.events += [k | {"tid": 21} for k in each.events if k["name"].startswith("nccl")]
    second = next(each["ts"] for each in every[1].events if each["name"] == "ProfilerStep#1")
    calls = {
        e["args"]["correlation"]
        for e in every[1].events
        if e["cat"] == "cuda_runtime" and e["ts"] < second
    }
    every[1].events = [
        e
        for e in every[1].events
        if (e["pid"] != 1 or e["ts"] >= second) and e["args"].get("correlation") not in calls
    ]
    trace = spanloom.open(save(tmp_path / "run", every))
    assert "by up to 0 ns" in messages(trace)
    assert trace.analysis("stragglers")["wait_ns"].to_pylist() == [4_000_000] * 3


def test_hundreds_of_ranks_need_few_descriptors(tmp_path, write, run):
    (tmp_path / "run").mkdir()
    for rank in range(150):
        events = [span("a", 1, 1), event("s", id=1), event("f", id=1)]
        write({"host_name": "h", "traceEvents": events}, f"run/rank{rank}.json")
    query = """SELECT count(DISTINCT rank), max(host), (SELECT count(*) FROM flows)
               FROM spans JOIN tracks USING (track_id)"""
    few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
    assert run("sql", "run", query, "--format", "csv", preexec_fn=few).stdout.endswith(
        "150,h,150\n"
    )
