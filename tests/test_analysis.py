"""The analyses and findings, on traces whose answers are known by construction."""

import csv
import io
import json
import random
from itertools import pairwise

import pytest
from support import event, span
from training import Rank, train

import spanloom
from spanloom.analysis.listing import TITLES

FAULTS = "data_loader blocking_sync host_bound exposed_communication tiny_kernels slow_copies"


@pytest.fixture
def trained(load):
    return lambda *fault, **options: load(train(*fault, **options)[0].document())


def table(trace, name, *columns, **options):
    return [tuple(map(row.get, columns)) for row in trace.analysis(name, **options).to_pylist()]


def moments(spans):
    return {time for start, end in spans for time in range(start, end)}


@pytest.mark.parametrize("seed", range(25))
def test_interval_arithmetic_equals_brute_force(load, seed):
    source, events, work, loads = random.Random(seed), [], [], []
    kinds = {
        "compute": ("k", "kernel"),
        "communication": ("rccl_k", "kernel"),
        "memory": ("m", "gpu_memset"),
    }
    for number in range(source.choice([1, 5, 40])):
        start, length = source.randrange(1, 400), source.choice([0, 1, 3, 9, 60])
        kind, device, stream = (
            source.choice(list(kinds)),
            source.choice([8, 9]),
            source.randrange(3),
        )
        asked = source.choice([None, max(1, start - source.randrange(50))])
        link = {"correlation": number}
        events.append(
            span(
                kinds[kind][0], start, length, cat=kinds[kind][1], pid=device, tid=stream, args=link
            )
        )
        if asked:
            events.append(span("launch", asked, 2, cat="cuda_runtime", args=link))
        work.append((start, start + length, number, kind, device, stream, asked))
    for _ in range(source.randrange(6)):
        loads.append((start := source.randrange(1, 400), start + source.randrange(70)))
        events.append(span("enumerate(DataLoader)#next", start, loads[-1][1] - start))
        events.append(
            span(
                "cudaDeviceSynchronize",
                source.randrange(1, 400),
                source.randrange(30),
                cat="Runtime",
            )
        )
    found = {
        name: rows.to_pylist()
        for name, rows in load(events).analyze("breakdown,idle,stream_idle").items()
    }
    for time, idle in zip(found["breakdown"], found["idle"], strict=True):
        own = sorted(each for each in work if f"GPU {each[4]}" == time["device"])
        compute, talk, copy = (
            moments(each[:2] for each in own if each[3] == kind) for kind in kinds
        )
        window = moments([(own[0][0], max(each[1] for each in own))])
        sets = (
            window,
            compute,
            talk,
            compute & talk,
            copy - compute - talk,
            window - compute - talk - copy,
        )
        names = ("window", "compute", "communication", "overlap", "copy", "idle")
        assert [time[f"{name}_ns"] for name in names] == [1000 * len(each) for each in sets]
        starved = set()
        for place, each in enumerate(own[1:], 1):
            opened = max(other[1] for other in own[:place])
            starved |= moments([(opened, min(each[0], each[6] + 2 if each[6] else 0))])
        assert idle["data_loader_ns"] == 1000 * len(starved & moments(loads))
        assert idle["blocking_call_ns"] + idle["host_ns"] == 1000 * len(starved - moments(loads))
        assert idle["between_kernels_ns"] + idle["other_ns"] == 1000 * len(sets[-1] - starved)
        assert min(value for key, value in idle.items() if key.endswith("_ns")) >= 0
    for row in found["stream_idle"]:
        own = sorted(
            each
            for each in work
            if (f"GPU {each[4]}", str(each[5])) == (row["device"], row["stream"])
        )
        causes = dict.fromkeys(("host_wait", "kernel_wait", "other"), 0)
        for place, each in enumerate(own[1:], 1):
            opened = max(other[1] for other in own[:place])
            cause = (
                "host_wait"
                if (each[6] or 0) > opened
                else "kernel_wait"
                if each[0] - opened < 30
                else "other"
            )
            causes[cause] += 1000 * max(0, each[0] - opened)
        assert {cause: row[f"{cause}_ns"] for cause in causes} == causes


@pytest.mark.parametrize("seed", range(8))
def test_work_is_charged_to_the_innermost_operator_as_brute_force_finds_it(load, seed):
    source = random.Random(seed)
    operators = [(source.randrange(300), source.randrange(1, 90), f"op{n}") for n in range(40)]
    events, expected = [span(name, at, length, cat="cpu_op") for at, length, name in operators], {}
    for number in range(60):
        at, link = source.randrange(350), {"correlation": number}
        events += [
            span("go", at, 1, cat="cuda_driver", args=link),
            span("k", 999, 1, cat="kernel", pid=9, args=link),
        ]
        around = [
            (a, -length, n) for n, (a, length, _) in enumerate(operators) if a <= at < a + length
        ]
        name = f"op{max(around)[2]}" if around else "go"
        expected[name] = expected.get(name, 0) + 1000
    assert dict(table(load(events), "operators", "operator", "device_ns")) == expected


@pytest.mark.parametrize("fault", [None, *FAULTS.split()])
def test_each_fault_raises_its_finding_and_no_other(trained, fault):
    trace = trained(fault)
    found = trace.analysis("findings").to_pylist()
    assert [row["kind"] for row in found] == [fault] * bool(fault)
    evidence = {
        "blocking_sync": "aten::item",
        "host_bound": "aten::slow_python",
        "tiny_kernels": "aten::add_",
    }
    for row in found:
        assert evidence.get(fault, ".") in row["evidence"]
        assert row["advice"] and row["link"].startswith("at=") and row["cost_ns"] > 0
    (step,) = {row for (row,) in table(trace, "critical_pieces", "step")}
    pieces = table(trace, "critical_pieces", "start_ns", "duration_ns")
    assert all(a + length == b for (a, length), (b, _) in pairwise(pieces))
    assert sum(length for _, length in pieces) == table(trace, "steps", "time_ns")[step][0]


def test_steps_go_by_occurrence_and_the_warm_up_is_set_apart(trained):
    trace = trained("host_bound", first_us=900_000)
    steps = table(trace, "steps", "step", "name", "is_warm_up", "is_outlier")
    assert steps == [(n, f"ProfilerStep#{n % 4}", n == 0, False) for n in range(6)]
    assert table(trace, "findings", "kind") == [("host_bound",)]
    for selection, count in ((4, 1), ("1:3", 2), ("-2:", 2), (":-1", 5), (-1, 1), (" 2 : 99", 4)):
        assert ("gemm", 20 * count) in table(trace, "kernels", "name", "count", steps=selection)
    for selection, cause in (("6", "steps are 0 to 5"), ("3:1", "no step"), ("1-3", "FIRST:END")):
        with pytest.raises(spanloom.SettingsError, match=cause):
            trace.analyze(steps=selection)


def test_a_slow_step_is_an_outlier_and_a_host_alone_gets_its_analyses(load):
    events, at = [], 1
    for length in (100, 102, 99, 101, 180, 100, 98, 103):
        events += [span("step", at, length), span("enumerate(DataLoader)#next", at, 30)]
        at += length
    trace = load(events)
    assert [step for step, is_slow in table(trace, "steps", "step", "is_outlier") if is_slow] == [4]
    assert [kind for (kind,) in table(trace, "remarks", "kind")] == ["no_device", "outliers"]
    assert table(trace, "findings", "kind", "cost_ns") == [("data_loader", 240_000)]
    assert table(trace, "host", "name", "count")[0] == ("step", 8)


def test_backward_work_and_graphs_reach_their_module_and_span(load):
    rank = Rank()
    rank.launch("aten::linear", "forward", 100)
    rank.around("nn.Module: Linear_0", "python_function", 1000)
    began = rank.host
    rank.launch("aten::mm", "backward", 300)
    rank.host += 1
    rank.around("LinearBackward0", "cpu_op", began)
    for each in rank.events[-4:]:
        each["tid"] = 2 if each["pid"] == 1 else each["tid"]
    rank.around("learn", "user_annotation", began)
    graph = [
        span("node", 2000 + n, 1, cat="kernel", pid=100, tid=7, args={"correlation": 77})
        for n in range(5)
    ]
    rank.events += [
        event("s", "fwdbwd", 1000, cat="fwdbwd", id=1),
        event("f", "fwdbwd", began, cat="fwdbwd", id=1, tid=2, bp="e"),
        span("replay", 1900, 20, cat="user_annotation"),
        span("cudaGraphLaunch", 1901, 9, cat="cuda_runtime", args={"correlation": 77}),
        *graph,
    ]
    trace = load(rank.document())
    assert table(trace, "modules", "module", "device_ns", "backward_ns") == [
        ("Linear_0", 400_000, 300_000),
        ("(in no module)", 5000, 0),
    ]
    assert table(trace, "user_spans", "span", "activities") == [
        ("learn", 1),
        ("(in no span)", 1),
        ("replay", 5),
    ]
    assert table(trace, "operators", "operator", "calls")[-1] == ("cudaGraphLaunch", 1)
    assert table(trace, "kernel_shapes", "name", "operator", "input_shapes")[0] == (
        "backward",
        "aten::mm",
        "[[300]]",
    )


def test_memory_keeps_its_peak(load):
    levels = [10**6 + n for n in range(1000)]
    levels[333] = 9 * 10**9
    known = {"Device Type": 1, "Device Id": 2, "Total Reserved": 0}
    trace = load(
        [
            event("i", "[memory]", n + 1, args=known | {"Total Allocated": level})
            for n, level in enumerate(levels)
        ]
    )
    assert table(trace, "memory", "name", "peak_bytes", "peak_at_ns") == [
        ("device 2 allocated", 9 * 10**9, 334_000)
    ]
    points = table(trace, "memory_over_time", "start_ns", "level_bytes")
    assert len(points) <= 200 and (334_000, 9 * 10**9) in points


def test_xla_counts_streams_and_not_the_tracks_that_repeat_them(load):
    names = {
        (1, 1): "python",
        (2, 1): "Stream #13(Compute)",
        (2, 2): "XLA Modules",
        (2, 3): "XLA Ops",
    }
    events = [
        event("M", "thread_name", pid=p, tid=t, args={"name": name})
        for (p, t), name in names.items()
    ]
    events += [
        event("M", "process_name", pid=p, args={"name": name})
        for p, name in ((1, "/host:CPU"), (2, "/device:GPU:0"))
    ]
    events += [
        span("train", 1, 99, args={"step_num": "0"}),
        span("PjitFunction(update)", 2, 9),
        span("fusion", 3, 2, args={"correlation_id": "5"}),
        span("fusion", 20, 30, pid=2, args={"correlation_id": "5", "hlo_op": "fusion"}),
        span("ncclDevKernel_AllReduce", 40, 20, pid=2),
        span(
            "MemcpyH2D",
            70,
            5,
            pid=2,
            args={"memcpy_details": "kind_src:pinned kind_dst:device size:4096"},
        ),
        *(span("again", 20, 70, pid=2, tid=tid) for tid in (2, 3)),
    ]
    trace = load([*events, {}])
    columns = ("device", "compute_ns", "communication_ns", "overlap_ns", "copy_ns", "idle_ns")
    assert table(trace, "breakdown", *columns) == [("GPU 0", 30_000, 20_000, 10_000, 5000, 10_000)]
    assert table(trace, "steps", "name", "compute_ns") == [("train", 30_000)]
    assert ("PjitFunction(update)", 30_000) in table(trace, "operators", "operator", "device_ns")
    assert table(trace, "copies", "direction", "total_bytes") == [("HtoD", 4096)]


def test_the_command_s_formats(run, write, tmp_path):
    path = write(train("data_loader")[0].document())
    found = json.loads(run("analyze", path, "--format", "json").stdout)
    assert list(found) == list(TITLES)
    assert {
        "rank",
        "window_ns",
        "compute_ns",
        "communication_ns",
        "overlap_ns",
        "idle_ns",
    } <= found["breakdown"][0].keys()
    one = run("analyze", path, "--only", "Stream-Idle", "--format", "csv").stdout
    assert [row["stream"] for row in csv.DictReader(io.StringIO(one))] == ["7", "20"]
    for command in ("analyze", "summary"):
        last = run(command, path).stdout.partition("\nFindings\n")[2]
        assert (
            last.startswith("1. GPU 0 waits for the data loader: up to ") and "--link 'at=" in last
        )
    wrong = run("analyze", path, "--only", "kernel")
    assert (wrong.returncode, wrong.stderr) == (
        1,
        "spanloom: there is no analysis 'kernel'; did you mean kernels?\n",
    )


@pytest.mark.parametrize(
    "events", ["[]", [event("i")], [event("B", "ProfilerStep#0")], [span("k", 0, 0, cat="kernel")]]
)
def test_a_nearly_empty_trace_has_every_table_and_no_finding(load, events):
    trace = load(events)
    assert trace.analyze()["findings"].num_rows == 0
    assert trace.diff(trace)["overall"]["change"][0].as_py() == "same"
    trace.report("report.html")


def looping(waits, is_inside=True, stub=False, ending=None):
    """Steps of one 10 ms kernel, each after its wait for the loader."""
    rank = Rank()
    for number, wait in enumerate(waits):
        began = rank.host
        rank.pass_time("enumerate(DataLoader)#next", wait, "user_annotation")
        began = began if is_inside else rank.host
        rank.launch("aten::mm", "gemm", 10_000)
        (ending or Rank.synchronize)(rank)
        rank.around(f"ProfilerStep#{number}", "user_annotation", began)
    if stub:
        rank.pass_time("ProfilerStep#99", 50, "user_annotation")
    return rank


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_step_has_the_wait_before_its_first_work(load, is_inside):
    trace = load(looping([10, 10, 10, 50_000, 10, 10], is_inside).document())
    steps = table(trace, "steps", "is_outlier", "idle_ns", "time_ns")
    assert [tuple(figure // 10**6 for figure in row[1:]) for row in steps if row[0]] == [(50, 60)]
    ((kind, cost, share),) = table(trace, "findings", "kind", "cost_ns", "window_share", steps=3)
    assert (kind, cost, round(share, 2)) == ("data_loader", 50_000_000, 0.83)


def test_the_stub_of_a_last_step_counts_for_nothing(load):
    fast, slow = (load(looping([wait] * 3, stub=True).document()) for wait in (10, 20_000))
    assert table(slow, "steps", "is_warm_up", "time_ns")[2:] == [(False, 30_007_000), (False, None)]
    assert fast.diff(slow)["overall"]["lost_ns"].to_pylist() == [19_990_000] * 2


def test_a_blocking_copy_leads_the_critical_path_to_the_device(load):
    def read_back(rank):
        copy = rank.launch(
            "aten::item", "Memcpy DtoH (Device -> Pageable)", 5, category="gpu_memcpy"
        )
        rank.host = copy["ts"] + 7
        rank.events[-3]["dur"] = rank.host - rank.events[-3]["ts"]

    trace = load(looping([10] * 3, ending=read_back).document())
    assert table(trace, "critical_path", "name", "total_ns")[0] == ("gemm", 10_000_000)


def test_other_threads_lost_times_and_the_profiler_take_no_blame(load):
    (rank,) = train("host_bound")
    usual = table(load(rank.document(17 * 10**14)), "findings", "kind", "cost_ns", "evidence")
    assert "aten::slow_python (4" in usual[0][2]
    rank.events.append(span("cudaEventSynchronize", 1, 10**7, cat="cuda_runtime", tid=5))
    document = rank.document(17 * 10**14)
    document["traceEvents"].append(span("lost", 0, 0, cat="kernel", pid=100, tid=7))
    assert table(load(document), "findings", "kind", "cost_ns", "evidence") == usual
    for each in document["traceEvents"]:
        each["cat"] = "spanloom" if each["name"] == "aten::slow_python" else each.get("cat")
    assert table(load(document), "findings", "kind") == []


def test_launches_of_two_processes_are_not_mixed_up(load):
    link = {"correlation": 1}
    calls = [span("launch", n, 1, cat="cuda_runtime", pid=n, args=link) for n in (1, 2)]
    trace = load([*calls, span("k", 9, 1, cat="kernel", pid=8, args=link)])
    assert table(trace, "launches", "without_launch") == [(1,)]
    assert ("no_launches",) in table(trace, "remarks", "kind")


def test_a_loop_around_the_steps_is_no_step(load):
    trace = load([span("train_loop", 1, 99), *(span("train_step", 10 * n, 9) for n in (1, 2))])
    assert table(trace, "steps", "name", step_span="train*") == [("train_step",)] * 2


def test_a_workbook_on_the_disk_gives_the_same_tables(write, monkeypatch):
    document = train("blocking_sync")[0].document()
    in_memory = spanloom.open(write(document)).analyze()
    monkeypatch.setattr("spanloom.analysis.workbook._MANY_SPANS", 0)
    assert spanloom.open(write(document)).analyze() == in_memory
