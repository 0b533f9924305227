"""`slice`: caps, cuts, msprof's settings, and folders of slices."""

import json
import os
import random
import subprocess

import pytest
from exports import random_trace, tables
from support import SPANLOOM, event, notices, rows, span, value, wait_for
from training import train

import spanloom
from spanloom.api.exporting import policy_of
from spanloom.export import policy
from spanloom.store import flows

MB = 1 << 20


def events_of(folder, index):
    return [
        json.loads((folder / each["file"]).read_text())["traceEvents"] for each in index["slices"]
    ]


@pytest.mark.parametrize("seed", range(16))
def test_no_slice_is_over_its_cap_and_together_they_are_the_input(tmp_path, seed):
    source = random.Random(seed)
    trace, cap = random_trace(source, tmp_path / "t.loom"), source.randint(30_000, 90_000)
    index = trace.slice(folder := tmp_path / "out", max_mb=cap / MB)
    sizes = [(folder / each["file"]).stat().st_size for each in index["slices"]]
    assert max(sizes) <= cap and sizes == [each["bytes"] for each in index["slices"]]
    assert tables(spanloom.open(folder)) == tables(trace)
    for each in index["slices"][:3]:
        ((count, first, last),) = rows(
            spanloom.open(folder / each["file"]),
            "SELECT count(*), min(start_ns), max(start_ns) FROM spans",
        )
        assert count == each["spans"] and (
            not count or each["start_ns"] <= first <= last <= each["end_ns"]
        )


def test_cuts_fall_between_steps_and_counters_are_carried_over(load, tmp_path):
    events = [
        event("M", "thread_name", args={"name": "main"}),
        event("C", "heap", 0, args={"KB": 5}),
    ]
    for step in range(40):
        at = 1000 * step
        events += [span("step", at, 900), *(span("op", at + 9 * n, 5) for n in range(50))]
        events += [event("s", "go", at + 1, id=step), event("f", "go", at + 800, id=step)]
    index = load(events).slice(tmp_path / "out", max_mb=0.05)
    assert (len(index["slices"]), index["parted_flows"]) == (4, 0)
    assert all(each["start_ns"] % 10**6 == 0 for each in index["slices"])
    for number, written in enumerate(events_of(tmp_path / "out", index)):
        assert any("main" in str(each["args"].get("name")) for each in written if each["ph"] == "M")
        (sample,) = (each for each in written if each["ph"] == "C")
        assert (sample["args"], sample.get("cat")) == (
            {"KB": 5},
            "carried over" if number else None,
        )
    (tmp_path / "out" / index["slices"][1]["file"]).unlink()
    assert notices(spanloom.open(tmp_path / "out")) == {"missing_slice": 1}


def test_by_step_counts_the_flows_that_it_parts(load, tmp_path):
    document = train()[0].document()
    document["traceEvents"] += [event("s", ts=1001, id=1), event("f", ts=10**5, id=1)]
    index = load(document).slice(tmp_path / "out", by="step")
    assert index["parted_flows"] == 1
    steps = [
        [e["name"] for e in written if "Step" in e["name"]]
        for written in events_of(tmp_path / "out", index)
    ]
    assert steps == [[f"ProfilerStep#{n % 4}"] for n in range(6)]


def test_the_quicker_strategy_makes_more_slices(load, tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "EVENT_S", 0.01)
    trace = load([span("a", n, 1) for n in range(5000)])
    slow, quick = (len(trace.slice(tmp_path / str(n), strategy=n)["slices"]) for n in (0, 1))
    assert 1 < slow < quick / 2


def test_what_cannot_fit_is_refused(load, tmp_path):
    trace = load([span("a", 1, 1, args={"k": "x" * 20_000})])
    for max_mb, cause in ((1e-4, "cannot be so small"), (0.01, "one event is larger")):
        with pytest.raises(spanloom.SettingsError, match=cause):
            trace.slice(tmp_path / "out", max_mb=max_mb)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("switch", "size", "strategy", "expected", "remark"),
    [
        ("on", 200, 1, (True, 200 * MB, None), ""),
        ("on", 0, 1, (True, None, 1), ""),
        *(("on", size, 0, (True, None, 0), "no cap") for size in (199, -5, 250.5, "300", True)),
        *(
            (switch, 200, 0, (False, None, None), 'not "on"')
            for switch in ("off", "yes", True, None)
        ),
    ],
)
def test_msprof_s_settings(write, switch, size, strategy, expected, remark):
    text = json.dumps(
        {"slice_switch": switch, "slice_file_size(MB)": size, "strategy": strategy}, indent=2
    )
    for content in (text, "\ufeff" + text.replace("\n", "\r\n"), text.encode("utf-16")):
        found = policy.read_config(write(content))
        assert (found.is_on, found.max_bytes, found.strategy) == expected
        assert remark in found.remark and bool(remark) == bool(found.remark)


def test_a_config_slices_only_from_200_mb_and_may_be_in_a_cann_folder(run, write, tmp_path):
    (inside := tmp_path / "cann/tools/profiler/profiler_tool/analysis/msconfig").mkdir(parents=True)
    (inside / "msprof_slice.json").write_text('{"slice_switch": "on", "slice_file_size(MB)": 200}')
    small = run("slice", write([span("a", 1, 1)]), "-o", "none", "--config", "cann")
    assert (small.returncode, "under 200 MB" in small.stderr, (tmp_path / "none").exists()) == (
        0,
        True,
        False,
    )
    large = write(
        [span("a", n, 1, args={"k": "x" * MB}) for n in range(210)], "msprof_20260101120000.json"
    )
    before = large.stat()
    assert run("convert", large, "-o", "out/msprof.json", "--config", "cann").returncode == 0
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert [name[:15] for name in names] == [
        "msprof_slice_0_",
        "msprof_slice_1_",
        "msprof_slices.j",
    ]
    assert len(names[0]) == len("msprof_slice_0_YYYYMMDDhhmmss.json")
    again = run("slice", large, "-o", "out", "--max-mb", "100")
    assert (again.returncode, "already exists" in again.stderr) == (1, True)

    with subprocess.Popen([SPANLOOM, "slice", large, "-o", ".", "--max-mb", "9"]) as killed:
        wait_for(lambda: killed.poll() is not None or any(tmp_path.glob(".*.partial/*.json")))
        killed.kill()
    assert all(path.read_bytes().endswith(b"]}\n") for path in tmp_path.glob("*_slice_*"))
    assert (large.stat().st_ctime_ns, large.stat().st_size) == (before.st_ctime_ns, before.st_size)


def test_msprof_s_slices_open_as_one_trace(write, tmp_path):
    (tmp_path / "run").mkdir()
    name = event("M", "thread_name", args={"name": "main"})
    write([name, span("outer", 1, 99), span("inner", 50, 1)], "run/msprof_20260101000000.json")
    for number in (0, 2):
        write([name, span("stale", 1, 1)], f"run/msprof_slice_{number}_20250101000000.json")
    write(
        [name, span("outer", 1, 99), event("s", ts=2, id=1)],
        "run/msprof_slice_0_20260101000000.json",
    )
    write(
        [name, span("inner", 50, 1), event("f", ts=50, id=1)],
        "run/msprof_slice_1_20260101000007.json",
    )
    trace = spanloom.open("run")
    assert rows(
        trace, "SELECT name, depth, thread FROM spans JOIN tracks USING (track_id) ORDER BY 2"
    ) == [("outer", 0, "main"), ("inner", 1, "main")]
    assert (rows(trace, "SELECT from_ns, to_ns FROM flows"), notices(trace)) == (
        [(2000, 50_000)],
        {},
    )


def test_flows_are_the_same_when_joined_in_shares(tmp_path, monkeypatch):
    def found(name):
        trace = random_trace(random.Random(1), tmp_path / f"{name}.loom")
        return rows(trace, "FROM flows"), trace.slice(name, max_mb=0.04)["parted_flows"]

    whole = found("whole")
    monkeypatch.setattr(flows, "_SHARE_ROWS", 50)
    assert found("shared") == whole and whole[1]


def test_exports_beside_their_source_and_stale_slices_double_nothing(run, write, tmp_path):
    def count(path="d"):
        return value(spanloom.open(path), "SELECT count(*) FROM spans")

    (tmp_path / "d").mkdir()
    events = [span("a", n, 1) for n in range(900)] + [
        event("C", "c", 0, args={"v": n}) for n in range(9)
    ]
    trace = spanloom.open(write(events, "d/run.json"))
    for name in ("d/copy.pftrace", "d/other.json.gz"):
        trace.save(name)
    first, second = (
        trace.slice(folder, max_mb=mb)["slices"] for folder, mb in (("d", 0.03), ("d/in", 0.02))
    )
    assert count() == count("d/in") == 900
    assert rows(spanloom.open(f"d/{first[-1]['file']}"), "SELECT value FROM samples") == [(8,)]
    (tmp_path / "d" / first[0]["file"]).rename(tmp_path / "d/in" / second[0]["file"])
    with pytest.raises(spanloom.TraceError, match="different sets"):
        count("d/in")
    (tmp_path / "e").mkdir()
    (tmp_path / "d" / first[1]["file"]).rename(lone := tmp_path / "e" / first[1]["file"])
    assert notices(spanloom.open("e")) == {"missing_slice": len(first) - 1}
    os.utime(lone, (0, 0))
    write(events[:3], "e/run.json")
    assert count("e") == 3


def test_a_flag_leaves_the_config_s_cap(write):
    config = write({"slice_switch": "on", "slice_file_size(MB)": 200})
    assert policy_of(config, None, 1, None)[:2] == (200 * MB, 1)
