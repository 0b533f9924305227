"""The backend API, through plug-ins that are found as an installed package's would be."""

import json
import os
import textwrap
import time
import tomllib
from pathlib import Path

import pytest
from support import messages, notices, rows, value, wait_for

from spanloom.recorder.rings import started

EXAMPLE = Path(__file__).parents[1] / "examples" / "pressure"
PROGRAM = "import time\nwith spanloom.span('work'): time.sleep(0.3)"


@pytest.fixture
def declare(tmp_path, monkeypatch):
    def declare(name, target, *folders):
        (info := tmp_path / "site" / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[spanloom.backends]\n{name} = {target}\n")
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (info.parent, *folders))))
        return info.parent

    return declare


@pytest.fixture
def plug_in(declare):
    def plug_in(body):
        head = "import os, re, time\nfrom spanloom.backends import *\nclass Mine(Backend):\n"
        source = head + textwrap.indent(textwrap.dedent(body), "    ")
        (declare("mine", "mine:Mine") / "mine.py").write_text(source)

    return plug_in


def test_the_example_is_listed_recorded_and_in_the_docs(declare, record, run):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    declare(*project["entry-points"]["spanloom.backends"].popitem(), EXAMPLE)
    listed = {row["item"]: row for row in json.loads(run("items", "--format", "json").stdout)}
    assert list(listed) == [
        "host",
        "perf",
        "python",
        "torch",
        "opencl",
        "nvml",
        "armnn",
        "ascend",
        "xrt",
        "pressure",
    ]
    assert listed["pressure"]["available"] and all(
        r["available"] or r["reason"] for r in listed.values()
    )
    assert "pressure.limit" in run("items", "pressure").stdout
    trace = record(PROGRAM, flags="--item pressure --set pressure.limit=0 --without host")
    assert rows(trace, "SELECT DISTINCT name, unit FROM samples ORDER BY 1") == [
        ("load", ""),
        ("runnable", "threads"),
    ]
    assert value(trace, "SELECT count(*) FROM spans WHERE name = 'crowded'") >= 3
    source = (EXAMPLE / "spanloom_pressure.py").read_text().replace("  # noqa: RUF012", "")
    assert source in (EXAMPLE.parents[1] / "docs" / "backends.md").read_text()


def test_counters_are_registered_selected_and_reported(plug_in, record):
    plug_in("""
        def __init__(self, profiling):
            super().__init__(profiling)
            import numpy  # the command keeps it out of its own process
            category = profiling.register_category("cores")
            device = profiling.register_device("NPU", cores=2)
            group = profiling.register_counter_set("rates")
            self.uids = [
                profiling.register_counter(10, category, "busy", device=device, counter_set=group,
                                           unit="%", multiplier=0.5),
                profiling.register_counter(0, category, "unselected"),
            ]
            for bad in ((11, category, "taken"), (1, "unknown", "a")):
                try:
                    profiling.register_counter(*bad)
                except (ValueError, LookupError):
                    continue
                raise AssertionError
        def start(self, pid):
            p = self.profiling
            p.report_counters({10: 4, 11: 6, 0: 1}, time_ns=123)
            args = dict(uids=self.uids, off=p.counter_status(0), on=p.active_counters())
            args["enabled"] = p.is_enabled
            p.mark(p.track("NPU", "status"), "status", 5, args=args)
        def sample(self):
            self.profiling.report_counters({11: 0})
    """)
    flags = "--item mine --counter 'mine/npu*' --counter 'MACHINE cpu' --counter typo --period 20ms"
    trace = record(PROGRAM, flags=flags)
    assert rows(trace, "SELECT name, unit, value FROM samples WHERE time_ns = 123") == [
        ("NPU busy[0]", "%", 2),
        ("NPU busy[1]", "%", 3),
    ]
    counts = dict(rows(trace, "SELECT name, count(*) FROM samples GROUP BY 1"))
    assert counts.keys() == {"NPU busy[0]", "NPU busy[1]", "machine CPU"}
    lasted_ns = trace.job["end_ns"] - trace.job["start_ns"]
    assert 8 < counts["NPU busy[1]"] < lasted_ns / 20e6 + 5
    status = json.loads(value(trace, "SELECT args FROM marks"))
    busy, unselected = status["uids"]
    assert status["on"] == [[10, busy, True, 20_000], [11, busy + 1, True, 20_000]]
    assert (status["off"], status["enabled"]) == ([0, unselected, False, 0], True)
    directory = {counter["uid"]: counter for counter in trace.metadata["counters"]}
    assert sorted(directory) == list(range(13))
    assert (directory[busy]["counter_set"], directory[busy]["category"]) == ("rates", "cores")
    assert messages(trace).endswith("a pattern selected no counter (typo)")


def test_a_timeline_becomes_spans_marks_and_flows(plug_in, record):
    plug_in("""
        def start(self, pid):
            t, guids = self.profiling.timeline(), self.profiling.guids
            assert guids.static("a") == t.label("a") != guids.static("b")
            assert guids.static("a") >> 63
            assert guids.dynamic() + 1 == guids.dynamic() < 1 << 63
            layer, workload = t.entity(type="layer"), t.entity(backendId="Npu")
            t.relationship(Relationship.LABEL, layer, t.label("relu"), t.label("name"))
            t.relationship(Relationship.RETENTION, layer, workload, t.label("child"))
            inference, execution = t.entity(type="inference"), t.entity(type="workload")
            t.relationship(Relationship.RETENTION, workload, execution, t.label("execution_of"))
            t.relationship(Relationship.RETENTION, inference, execution, t.label("child"))
            t.relationship(Relationship.EXECUTION, inference, t.event(100), t.START)
            t.record(execution, t.START, 110)
            t.record(execution, t.event_class("stalled"), 115)
            t.commit()
            t.record(execution, t.END, 120)
            copy = t.entity(name="copy")
            t.relationship(Relationship.DATA, execution, copy)
            t.record(copy, t.START, 130, self.profiling.track("NPU", "DMA"))
            t.record(copy, t.END, 135)
    """)
    trace = record("", flags="--item mine")
    query = "SELECT name, category, start_ns, duration_ns, depth, args FROM spans ORDER BY 3"
    assert rows(trace, query) == [
        ("inference", "inference", 100, None, 0, "{}"),
        ("relu", "workload", 110, 10, 1, '{"backendId":"Npu","parent":"inference"}'),
        ("copy", "", 130, 5, 0, "{}"),
    ]
    assert rows(trace, "SELECT name, time_ns, args ->> 'entity' FROM marks") == [
        ("stalled", 115, "relu")
    ]
    flows = "SELECT from_ns, to_ns, thread FROM flows JOIN tracks ON track_id = to_track"
    assert rows(trace, flows) == [(120, 130, "DMA")]


def test_many_rows_pass_through_a_backends_small_ring(plug_in, record):
    plug_in("""
        def stop(self):
            track = self.profiling.track("NPU", "queue")
            for n in range(50_000):
                self.profiling.span(track, "work", n, n + 1, args={"text": "x" * (n % 400)})
            self.profiling.span(track, "huge", 0, 1, args={"text": "x" * 10**6})
    """)
    trace = record("", flags="--item mine --when-full drop")
    assert rows(trace, "SELECT name, count(*) FROM spans GROUP BY 1 ORDER BY 1") == [
        ("huge", 1),
        ("work", 50_000),
    ]
    assert notices(trace) == {"shortened_event": 1}


FAULTS = {
    "raise KeyError('no')": "mine: KeyError: 'no', at mine.py:",
    "raise SystemExit": "mine: SystemExit",
    "time.sleep(600)": "mine: it hung or crashed",
    "re.match('(a*)*b', 'a' * 99)": "mine: it hung or crashed",
    "os.kill(os.getpid(), 11)": "mine: it hung or crashed",
}


@pytest.mark.parametrize("method", ["__init__", "prepare", "sample", "stop"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_backend_that_fails_costs_a_notice(plug_in, record, method, fault):
    plug_in(f"patience_s = 1\ndef {method}(self, *_):\n    {fault}")
    began = time.monotonic()
    trace = record(PROGRAM, flags="--item mine")
    assert time.monotonic() - began < 30
    assert notices(trace) == {"item_failed": 1} and FAULTS[fault] in messages(trace)
    assert rows(trace, "SELECT name, unfinished FROM spans") == [("work", False)]
    assert value(trace, "SELECT count(*) FROM samples") > 0


def test_a_backend_can_set_variables_add_hooks_and_wrap(plug_in, record):
    plug_in("""
        def prepare(self, launch):
            print("not the program's output")
            launch.environment["MINE"] = "set"
            launch.inject("mine:hook", word="hooked")
            launch.inject("mine:missing")
            launch.wrap(["sh", "-c", '"$@"; exit 0', "hides-status"])
    """)
    with open("site/mine.py", "a") as file:
        file.write("def hook(word):\n    import spanloom\n    return lambda: spanloom.mark(word)")
    trace = record("import os; spanloom.mark(os.environ['MINE']); exit(5)", 5, "--item mine")
    assert rows(trace, "SELECT name FROM marks") == [("set",), ("hooked",)]
    assert "mine: AttributeError" in messages(trace)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("launch.environment['A'] = 1; launch.environment['B='] = ''", "not valid"),
        ("launch.wrap(['no-such-tool'])", "no-such-tool is not a program"),
        ("launch.inject('a:b', path=object())", "not JSON serializable"),
        ("self.profiling.span(999, 'a', 0, 1)", "999 did not come from"),
        ("self.profiling.queue('samples', (0, 'a', None, 1, 1))", "were skipped"),
    ],
)
def test_a_backends_mistake_costs_a_notice(plug_in, record, mistake, said):
    plug_in(f"options = {{'Mixed': ''}}\ndef prepare(self, launch):\n    {mistake}")
    trace = record(PROGRAM, flags="--item mine --set mine.Mixed=1")
    assert said in messages(trace) and len(trace.notices()) == 1
    assert rows(trace, "SELECT name FROM spans") == [("work",)]


def test_what_a_hung_backend_started_ends_with_it(plug_in, record):
    plug_in("patience_s = 1\ndef sample(self):\n    os.system('echo $$ > pid; exec sleep 600')")
    record("", flags="--item mine")
    wait_for(lambda: started(int(Path("pid").read_text())) is None)
