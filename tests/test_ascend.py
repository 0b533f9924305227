"""The `ascend` item, against stand-ins for `npu-smi` and `msprof` that have their known faults."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from hosts import serving
from support import messages, notices, recording, rows, value

import spanloom
from spanloom.backends import npu_smi

TRAINING_CARD = """
+------------------------------------------------------------------------------------------+
| npu-smi 24.1                      Version: 24.1                                          |
+--------------------+--------------+------------------------------------------------------+
| NPU   Name         | Health       | Power(W)    Temp(C)           Hugepages-Usage(page)  |
| Chip               | Bus-Id       | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)          |
+====================+==============+======================================================+
| 4     910B2        | OK           | 98.5        41                0    / 0               |
| 0                  | 0000:81:00.0 | 72          0    / 0          31000/ 65536           |
+====================+==============+======================================================+
+--------------------+--------------+------------------------------------------------------+
| NPU     Chip       | Process id   | Process name             | Process memory(MB)        |
+====================+==============+======================================================+
| 4       0          | 900          | python                   | 300                       |
| 4       0          | 901          | python                   | 300                       |
"""
INFERENCE_CARD = """
| NPU     Name       | Health       | Power(W)     Temp(C)           Hugepages-Usage(page) |
| Chip    Device     | Bus-Id       | AICore(%)    Memory-Usage(MB)                        |
| 8       310P3      | OK           | NA           50                0     / 0             |
| 0       0          | 0000:01:00.0 | 5            1500 / 21527                            |
| 8       310P3      | Warning      | NA           52                0     / 0             |
| 1       1          | 0000:01:00.0 | 0            1400 / 21527                            |
"""
NEWER_CARD = """
| NPU ID | Name      | Health       | Power(W)    Temp(C)           Hugepages-Usage(page)  |
|        |           | Bus-Id       | NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB)          |
| 1      | Ascend950 | OK           | 200.1       60                0     / 0              |
|        |           | 0000:02:00.0 | 99          0    / 0          4000  / 131072         |
"""
MSPROF = """
import json, os, shutil, subprocess, sys, time
flags = dict(word.split("=") for word in sys.argv[1:] if word.startswith("--"))
if "--bad" in flags or set(flags["--output"]) & set("'$&"):
    sys.exit(255)
began = time.time_ns()
if "--early" in flags:
    subprocess.Popen(sys.argv[-2:])
    time.sleep(0.3)
    sys.exit()
# It splits the command's words again, and hides its status.
subprocess.run(" ".join(word for word in sys.argv[1:] if not word.startswith("--")).split())
if "--idle" not in flags:
    os.makedirs(folder := flags["--output"] + "/PROF_1_2_a/mindstudio_profiler_output")
    at = int(open("kernel").read())
    ts = f"{at // 1000}.{at % 1000:03}"
    events = [
        {"ph": "X", "name": "MatMul", "pid": 9, "tid": 2, "ts": ts, "dur": 1.5},
        {"ph": "M", "name": "process_name", "pid": 9, "args": {"name": "Ascend Hardware"}},
    ]
    json.dump(events, open(folder + "/msprof_20270101120000.json", "w"))
    if "--copy" in flags:
        shutil.copy(flags["--copy"], folder + "/msprof_20270101120000.json")
"""
PROGRAM = """
    import sys, time
    with spanloom.span("around"):
        time.sleep(0.001)
        open("kernel", "w").write(str(time.time_ns()))
        time.sleep(0.001)
"""


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    (folder / "msprof").write_text(f"#!{sys.executable}\n{MSPROF}")
    (folder / "npu-smi").write_text(f"#!/bin/sh\ncat <<END{TRAINING_CARD}END\n")
    for tool in folder.iterdir():
        tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (TRAINING_CARD, {"NPU 4": {"use": 72, "power": 98.5, "temperature": 41, "HBM": 31000}}),
        (
            INFERENCE_CARD,
            {
                "NPU 8": {"use": 5, "temperature": 50, "memory": 1500},
                "NPU 8.1": {"use": 0, "temperature": 52, "memory": 1400},
            },
        ),
        (NEWER_CARD, {"NPU 1": {"use": 99, "power": 200.1, "temperature": 60, "HBM": 4000}}),
        ("dcmi module initialize failed", {}),
    ],
    ids=range(4),
)
def test_npu_smi_tables(table, expected):
    found = {}
    for device, name, _, figure in npu_smi.parse(table):
        found.setdefault(device, {})[name] = figure
    assert found == expected


@pytest.mark.parametrize(
    ("ending", "status"), [("", 0), ("sys.exit(3)", 3), ("import os; os.kill(os.getpid(), 9)", 137)]
)
@pytest.mark.parametrize("output", ["run.loom", "it's $here/run.loom"])
def test_the_timeline_joins_the_trace_and_the_status_is_the_programs(
    run, program, ending, status, output
):
    words = ["two words", "--it's=$(odd)", ""]
    command = program(f"{PROGRAM}    assert sys.argv[1:] == {words}\n    {ending}")
    done = run("record", "--item", "ascend", "-o", output, *command, *words)
    trace = spanloom.open(output)
    assert (done.returncode, trace.job["exit_status"], notices(trace)) == (status, status, {})
    query = """SELECT k.name, k.duration_ns, process, kind
               FROM spans k JOIN tracks USING (track_id), spans a WHERE a.name = 'around'
               AND k.start_ns > a.start_ns AND k.start_ns < a.start_ns + a.duration_ns"""
    assert rows(trace, query) == [("MatMul", 1500, "Ascend Hardware", "device")]
    assert value(trace, "SELECT max(value) FROM samples WHERE name = 'NPU 4 use'") == 72
    assert (Path(output) / "msprof" / "PROF_1_2_a").is_dir()


@pytest.mark.parametrize(
    ("flag", "said"), [("--bad=on", "msprof ended with status 255"), ("--idle=on", "no timeline")]
)
def test_a_failure_of_msprof_costs_a_notice(record, flag, said):
    trace = record(PROGRAM + "    sys.exit(4)", 4, f"--item ascend --set ascend.flags={flag}")
    assert said in messages(trace) and rows(trace, "SELECT name FROM spans") == [("around",)]


def test_the_program_is_waited_for_when_msprof_leaves_first(record):
    source = "    time.sleep(1); spanloom.mark('late'); sys.exit(3)"
    trace = record(PROGRAM + source, 3, "--item ascend --set ascend.flags=--early=on")
    assert rows(trace, "SELECT name FROM marks") == [("late",)]


def test_a_signal_reaches_the_program_and_not_msprof(program):
    with recording(
        program(PROGRAM + "    print(flush=True); time.sleep(60)"), "--item ascend"
    ) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGTERM)
    assert job.returncode == 143
    assert value(spanloom.open("run.loom"), "SELECT count(*) FROM spans") == 2


def test_a_real_timeline_arrives_whole(record, corpus):
    (timeline,) = (corpus / "ascend" / "matmul-2026").rglob("msprof_*.json*")
    trace = record(PROGRAM, flags=f"--item ascend --set ascend.flags=--copy={timeline}")
    for query in (
        "SELECT name, duration_ns, args, process, thread FROM spans JOIN tracks USING (track_id) "
        "WHERE category <> 'user' ORDER BY ALL",
        "SELECT count(*), sum(to_ns - from_ns) FROM flows",
    ):
        assert rows(trace, query) == rows(spanloom.open(timeline), query)


def test_an_ascend_job_on_a_host_with_msprof(run, program, tmp_path):
    python, script = program(PROGRAM)
    job = {"app": python, "app_parameters": script, "result_dir": "results"}
    job |= {"rts_profiling": "on", "llc_profiling": "on"}
    with serving(tmp_path / "workspace") as daemon:
        done = run("client", "--host", daemon.host, "--profile", json.dumps(job))
    assert "rts_profiling: recorded 1 spans from msprof" in done.stderr
    assert "llc_profiling: recorded nothing (msprof's timeline has none" in done.stderr
    assert list(Path("results").glob("*.loom/msprof/PROF_*/*/msprof_*.json"))
