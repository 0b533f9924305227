"""The analyses on real traces, against answers that were worked out independently."""

import csv
import json
from collections import Counter

import pytest

import spanloom

KINETO = "alexnet amd-mi250 cpu-only diff/control diff/test event-sync nccl-args ns-resolution"
KINETO += " old-categories triton two-ranks/rank-0 two-ranks/rank-1"
ASCEND = range(7)


def analysed(trace, *names, **options):
    return [table.to_pylist() for table in trace.analyze(names, **options).values()]


def exact(trace, **options):
    names = ("breakdown", "stream_idle", "kernels", "launches")
    breakdown, streams, kernels, launches = analysed(trace, *names, **options)
    if not breakdown:
        return None
    (time,), (launch,) = breakdown, launches
    sums = Counter(dict.fromkeys(("compute", "communication", "memory"), 0))
    for row in kernels:
        sums[row["type"]] += row["total_ns"]
    share = time["communication_ns"] and 100 * time["overlap_ns"] / time["communication_ns"]
    return {
        "device_events": time["activities"],
        "temporal": {
            "span_ns": time["window_ns"],
            "idle_ns": time["idle_ns"],
            "compute_ns": time["compute_ns"],
            "non_compute_ns": time["communication_ns"] - time["overlap_ns"] + time["copy_ns"],
        },
        "overlap": {
            "communication_ns": time["communication_ns"],
            "overlapped_ns": time["overlap_ns"],
            "pct": round(share, 2) if time["communication_ns"] else None,
        },
        "idle_ns_by_stream": {
            row["stream"]: {key: row[f"{key}_ns"] for key in ("host_wait", "kernel_wait", "other")}
            for row in streams
        },
        "sum_ns_by_type": sums,
        "top5": [
            {key: row[key] for key in ("name", "type", "count", "min_ns", "max_ns")}
            | {"sum_ns": row["total_ns"]}
            for row in kernels[:5]
        ],
        "launch": {
            "pairs": launch["launched"],
            "without_launch": launch["without_launch"],
            "calls": launch["calls"],
            "cpu_ns": launch["host_ns"],
            "gpu_ns": launch["device_ns"],
            "delay_ns": launch["delay_ns"],
            "gpu_shorter_than_cpu": launch["shorter_than_call"],
            "cpu_over_50us": launch["calls_over_50us"],
            "delay_over_100us": launch["delays_over_100us"],
        },
    }


@pytest.fixture
def kineto(corpus):
    return lambda name: spanloom.open(corpus / f"kineto/{name}.json.gz")


@pytest.fixture
def expected(corpus):
    return json.loads((corpus / "kineto/expected.json").read_text())


@pytest.mark.parametrize("name", KINETO.split())
def test_pytorch_to_the_nanosecond(kineto, expected, name):
    trace, known = kineto(name), expected["files"][f"{name}.json.gz"]
    assert exact(trace) == known["exact"]
    if known.get("exact_without_last_step"):
        assert exact(trace, steps=":-1") == known["exact_without_last_step"]
    steps, idle, pieces = analysed(trace, "steps", "idle", "critical_pieces")
    assert {row["name"]: row["host_ns"] for row in steps} == known["step_ns"]
    for row in idle:  # each nanosecond has one cause
        assert 2 * row["idle_ns"] == sum(value for key, value in row.items() if key.endswith("_ns"))
    if pieces:
        assert sum(row["duration_ns"] for row in pieces) == steps[pieces[0]["step"]]["time_ns"]


@pytest.mark.parametrize(("key", "steps"), [("exact_whole_file", None), ("exact_first_step", 0)])
def test_counts_by_name_between_two_runs(kineto, expected, key, steps):
    counts = kineto("diff/control").diff(kineto("diff/test"), steps=steps)["counts"].to_pylist()
    for theirs, sides in (("cpu", ["host"]), ("gpu", ["device"]), ("all", ["host", "device"])):
        found = Counter(
            row["change"].replace("removed", "deleted") for row in counts if row["side"] in sides
        )
        assert found == expected["diff"][key][theirs]


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("ns-resolution", {}),
        ("amd-mi250", {"host_bound": 0.96}),
        ("nccl-args", {"host_bound": 0.75, "exposed_communication": 0.06}),
        (
            "diff/control",
            {
                "exposed_communication": 0.19,
                "host_bound": 0.13,
                "tiny_kernels": 0.06,
                "slow_copies": 0.035,
            },
        ),
    ],
)
def test_findings(kineto, name, shares):
    (found,) = analysed(kineto(name), "findings")
    assert {row["kind"]: row["window_share"] for row in found} == pytest.approx(shares, abs=0.011)


def test_queues_bandwidths_graphs_and_a_critical_path(kineto):
    assert analysed(kineto("ns-resolution"), "queues")[0][0]["peak_depth"] == 1022
    (copies,) = analysed(kineto("alexnet"), "copies")
    assert [copies[0][key] for key in ("direction", "memory", "gb_per_s")] == [
        "HtoD",
        "pageable",
        4.4,
    ]
    assert sum(row["total_bytes"] for row in analysed(kineto("amd-mi250"), "copies")[0]) > 0
    reduces = [
        row for row in analysed(kineto("nccl-args"), "collectives")[0] if row["kind"] == "allreduce"
    ]
    rate = sum(row["total_bytes"] for row in reduces) / sum(row["total_ns"] for row in reduces)
    assert round(rate, 2) == 6.56
    (operators,) = analysed(kineto("diff/test"), "operators")
    graphs = next(row for row in operators if row["operator"] == "CompiledFunction")
    assert graphs["activities"] > 10 * graphs["calls"]
    (path,) = analysed(kineto("alexnet"), "critical_path", step_span="*measure|forward]")
    totals = Counter()
    for row in path:
        totals[row["kind"]] += row["total_ns"] // 1000
    assert totals == {"host": 32_571, "device": 3712, "gap": 73}


def test_two_ranks_open_as_one(corpus, expected):
    (breakdown,) = analysed(spanloom.open(corpus / "kineto/two-ranks"), "breakdown")
    assert [(row["rank"], row["idle_ns"]) for row in breakdown] == [
        (rank, expected["files"][f"two-ranks/rank-{rank}.json.gz"]["exact"]["temporal"]["idle_ns"])
        for rank in expected["two_ranks"]["ranks_present"]
    ]


@pytest.mark.parametrize("number", ASCEND)
def test_ascend_within_the_vendor_s_tolerance(corpus, number):
    known = json.loads((corpus / "ascend/expected.json").read_text())
    within, (name, answers) = known["tolerance_ns"], list(known["timelines"].items())[number]
    names = ("breakdown", "kernels", "op_statistic", "step_trace_time")
    (time,), kernels, operators, steps = analysed(spanloom.open(corpus / "ascend" / name), *names)
    vendor, compute = answers["vendor"], [row for row in kernels if row["type"] == "compute"]
    assert {key: sum(row[key] for row in compute) for key in ("count", "total_ns")} == answers[
        "kernels"
    ]
    theirs = vendor["overlap_tracks"]["total_ns"]
    ours = (
        time["compute_ns"],
        time["communication_ns"],
        time["communication_ns"] - time["overlap_ns"],
    )
    assert ours == pytest.approx(
        list(theirs.values())[:3], abs=within["overlap_recomputed_from_tasks"]
    )
    for kind, (count, total) in (
        vendor.get("op_statistic", {}).get("count_and_total_ns_by_type", {}).items()
    ):
        own = [row for row in operators if row["OP Type"] == kind]
        assert sum(row["Count"] for row in own) == count
        assert sum(row["Total Time(us)"] for row in own) * 1000 == pytest.approx(
            total, abs=within["op_total"]
        )
    for step, figures in vendor.get("step_trace_time", {}).get("steps_ns", {}).items():
        (row,) = (row for row in steps if row["Step"] == int(step))
        for key, value in figures.items():
            is_rough = key in ("Stage", "Preparing")
            assert (
                abs(round(row[key] * 1000) - value) <= is_rough * within["step_stage_and_preparing"]
            )


def test_ascend_folders_give_ranks_and_the_vendor_s_csv(corpus, run, tmp_path):
    ranks = spanloom.open(corpus / "ascend/train-level2")
    breakdown, late, modules = analysed(ranks, "breakdown", "late_collectives", "modules")
    assert [row["rank"] for row in breakdown] == [0, 1]
    assert len(late) == 4
    assert any(
        0 < row["backward_ns"] < row["device_ns"] for row in modules if "Conv2d" in row["module"]
    )
    folder = corpus / "ascend/mlp-2026_ascend_pt"  # which holds the same run twice
    assert run("analyze", folder, "-o", "out").returncode == 0
    for name in ("op_statistic.csv", "step_trace_time.csv"):
        ours, theirs = (
            list(csv.reader(path.read_text().splitlines()))
            for path in (tmp_path / "out" / name, folder / "ASCEND_PROFILER_OUTPUT" / name)
        )
        assert ours[0] == [*theirs[0], "rank"]
        for first, second in zip(ours[1:], theirs[1:], strict=True):
            for a, b in zip(first, second, strict=False):
                assert a == b or float(a) == pytest.approx(float(b), abs=0.251)


def test_ascend_types_come_from_names_where_the_csv_is_gone(corpus, tmp_path):
    path = corpus / "ascend/train-level2/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json.gz"
    counts = [Counter(), Counter()]
    for trace, found in zip(
        (spanloom.open(path), spanloom.convert(path, "t.loom")), counts, strict=True
    ):
        for row in analysed(trace, "op_statistic")[0]:
            found[row["OP Type"]] += row["Count"]
    assert counts[0] == counts[1]
