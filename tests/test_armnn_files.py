"""Arm NN's capture files and its profiler's JSON, and the analyses of them."""

import gzip
import json
import random

import pytest
from armnn_stream import Encoder, random_stream
from support import notices, rows, span, value

import spanloom

CAPTURES = ["file-only.bin", "counters-23.08.bin", "late-timeline.bin"]


def totals(trace, key, where="true"):
    query = f"SELECT {key}, count(*), sum(duration_ns) FROM spans WHERE {where} GROUP BY 1"
    return {name: {"count": n, "total_ns": ns} for name, n, ns in rows(trace, query)}


def check_inferences(trace, expected):
    assert totals(trace, "category")["inference"] == expected["inferences"]
    ends = "SELECT min(start_ns), max(start_ns + duration_ns) FROM spans"
    assert rows(trace, ends) == [(expected["first_start_ns"], expected["last_end_ns"])]


@pytest.mark.parametrize("name", CAPTURES)
def test_real_captures(corpus, name):
    expected = json.loads((corpus / "armnn/expected.json").read_text())[name]
    trace = spanloom.open(corpus / "armnn" / name)
    check_inferences(trace, expected)
    assert totals(trace, "name", "category = 'workload' AND depth = 1") == expected["workloads"]
    assert totals(trace, "args ->> 'backend'", "category = 'workload'") == expected["backends"]
    place = expected["process"], str(expected["pid"]), str(expected["tids"][0])
    assert rows(trace, "SELECT process, pid, tid FROM tracks WHERE kind = 'thread'") == [place]
    found = rows(
        trace,
        """SELECT name, thread, unit, count(*), sum(value), max(value)
                           FROM samples JOIN tracks USING (track_id) GROUP BY ALL""",
    )
    assert set(found) == {
        (
            device + c["name"] + ("" if c["core"] is None else f"[{c['core']}]"),
            device + c["category"],
            c["unit"] or "",
            c["samples"],
            *(c[key] * c["multiplier"] for key in ("raw_sum", "raw_max")),
        )
        for c in expected["counters"]
        for device in [f"{c['device']} " if c["device"] else ""]
    }
    assert notices(trace) == ({"missed_inference": 10} if "late" in name else {})
    layers = trace.analysis("layers").to_pylist()
    assert {
        e["name"]: {"count": e["count"], "total_ns": e["total_ns"]} for e in layers
    } == expected["workloads"]
    between = sum(trace.analysis("workload_gaps")["total_ns"].to_pylist())
    assert (
        between
        == expected["inferences"]["total_ns"] - trace.analysis("backends")["total_ns"][0].as_py()
    )


def test_the_real_profiler_s_json(corpus, load):
    expected = json.loads((corpus / "armnn/expected.json").read_text())["profiler.json"]
    text = (corpus / "armnn/profiler.json").read_text()
    for content in (
        text,
        "\ufeffInfo: a log\r\n" + text + "bye",
        text.encode("utf-16"),
        gzip.compress(text.encode()),
    ):
        check_inferences(trace := load(content), expected)
        assert (totals(trace, "name"), notices(trace)) == (expected["events"], {})
    assert value(trace, "SELECT count(*) FROM spans WHERE category = 'workload'") == 180
    with pytest.raises(spanloom.TraceError, match="damaged or cut off"):
        load(text[:5000])


@pytest.mark.parametrize("seed", range(24))
def test_random_streams_decode_to_themselves(load, seed):
    content, expected = random_stream(random.Random(seed))
    trace = load(content)
    query = """SELECT name, args ->> 'backend', tid, start_ns, duration_ns
               FROM spans JOIN tracks USING (track_id) ORDER BY start_ns"""
    assert (rows(trace, query), notices(trace)) == (expected, {})
    assert rows(trace, "SELECT name, unit, value FROM samples") == [
        ("NPU Busy[0]", "cycles", 6),
        ("NPU Busy[1]", "cycles", 2**33 - 2),
    ]


@pytest.mark.parametrize(
    ("damage", "notice", "later"),
    [
        (lambda e: e.packet(0x0401, e.pack("IQQ", 9, 0, 0)), "damaged_packet", 1),
        (lambda e: e.packet(0x0401, e.pack("IQI", 0, 1, 2**32 - 1)), "damaged_packet", 1),
        (lambda e: e.packet(2, b"\xff" * 30), "damaged_packet", 1),
        (lambda e: e.packet(0x0C00, b"123456789"), "damaged_packet", 1),
        (lambda e: e.capture(1, {77: 1}), "invalid_counter", 1),
        (lambda e: e.packet(0x7777, b"new"), "unsupported_packet", 1),
        (lambda e: e.pack("II", 2 << 16, 1 << 30), "damaged_stream", 0),
        (lambda e: e.pack("II", 2 << 16, 1 << 20), "cut_off", 0),
    ],
)
def test_damage_costs_a_notice_and_keeps_all_before_it(load, damage, notice, later):
    encoder = Encoder()
    encoder.execute(work := encoder.workload(encoder.entity(type="layer", name="<Unnamed>")), 1, 2)
    before = encoder.opening + encoder.flush()
    encoder.execute(work, 3, 4)
    trace = load(before + damage(encoder) + encoder.flush())
    assert (rows(trace, "SELECT name FROM spans"), notices(trace)) == (
        [("<Unnamed> 0",)] * (1 + later),
        {notice: 1},
    )


def inferring(latencies):
    encoder = Encoder()
    network = encoder.entity(type="network")
    first, second = (
        encoder.workload(encoder.entity(type="layer", name=n), b)
        for n, b in (("a", "CpuAcc"), ("b", "GpuAcc"))
    )
    for number, latency in enumerate(latencies):
        at = 10**9 + number * 10**6
        encoder.relate(0, network, run := encoder.entity(type="inference"), "execution_of")
        encoder.happen(run, encoder.start, at)
        encoder.execute(first, at + 1, at + 101)
        encoder.execute(second, at + 108, at + latency - 2)
        encoder.happen(run, encoder.end, at + latency)
    return encoder.opening + encoder.flush()


def test_latencies_gaps_and_diff(load, tmp_path):
    before, after = (load(inferring(range(first, first + 100))) for first in (1001, 2001))
    (latency,) = before.analysis("inferences").to_pylist()
    assert [latency[f"{key}_ns"] for key in ("min", "p50", "p90", "p99", "max")] == [
        1001,
        1050,
        1090,
        1099,
        1100,
    ]
    gaps = [
        (e["after"], e["before"], e["mean_ns"])
        for e in before.analysis("workload_gaps").to_pylist()
    ]
    assert gaps == [("a", "b", 7), ("b", "(end)", 2), ("(start)", "a", 1)]
    assert before.analysis("backends")["backend"].to_pylist() == ["GpuAcc", "CpuAcc"]
    assert not before.analysis("findings").num_rows and not before.analysis("remarks").num_rows
    changes = before.diff(after)
    assert set(changes["overall"]["lost_ns"].to_pylist()) == {1000}
    assert [
        (e["name"], e["lost_ns"]) for e in changes["names"].to_pylist() if e["change"] != "same"
    ] == [("b", 1000)]
    before.report("report.html")
    assert "Time between workloads" in (tmp_path / "report.html").read_text()


def test_every_thread_s_inferences_count(load):
    def run(slow_us):
        events = []
        for n in range(30):
            for tid, network, us in [(1, "a", 10), (2, "b", slow_us)][: 1 + n % 2]:
                events += [
                    span(
                        "inference",
                        999 * n,
                        us + 2,
                        cat="inference",
                        tid=tid,
                        args={"network": network},
                    ),
                    span("conv", 999 * n + 1, us, cat="workload", tid=tid),
                ]
        return load(events)

    before, after = run(20), run(200)
    layers = after.analysis("layers").to_pylist()
    assert [(row["network"], row["mean_ns"]) for row in layers] == [("b", 200_000), ("a", 10_000)]
    found = before.diff(after)
    assert found["overall"]["change"].to_pylist() == ["same", "same", "slower"]
    assert found["names"]["lost_ns"][0].as_py() == 15 * 180_000


def test_captures_are_found_in_a_folder(write, tmp_path):
    (tmp_path / "d").mkdir()
    alone = spanloom.open(write(random_stream(random.Random(1))[0], "d/capture.bin"))
    write(bytes(100), "d/weights.bin")
    assert totals(spanloom.open("d"), "name") == totals(alone, "name") != {}
