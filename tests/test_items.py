"""The `host`, `perf`, `python` and `nvml` items."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import messages, notices, rows, value

import spanloom
from spanloom.backends import perf_events

BUSY_CHILD = """
    import subprocess, sys
    source = '''if 1:
        import os, socket, time
        memory = b"x" * (200 << 20)
        with socket.create_server(("127.0.0.1", 0)) as server, open("written", "wb") as file:
            sender, (receiver, _) = socket.create_connection(server.getsockname()), server.accept()
            while time.process_time() < 1.5:
                sender.send(bytes(1000)), receiver.recv(1000), file.write(bytes(10))
    '''
    subprocess.run([sys.executable, "-c", source], check=True)
"""
# A rate holds for the time since the sample before.
TOTAL = """SELECT sum(value * lasted) / 1e9 FROM (
               SELECT value, time_ns - lag(time_ns) OVER (ORDER BY time_ns) AS lasted
               FROM samples WHERE name = '{}')"""
TREE = """SELECT s.name, p.name FROM spans s LEFT JOIN spans p ON s.parent_id = p.span_id
          ORDER BY s.start_ns"""


def test_host_covers_the_whole_process_tree(record):
    trace = record(BUSY_CHILD, flags="--period 100ms")
    most = dict(rows(trace, "SELECT name, max(value) FROM samples GROUP BY 1"))
    assert 200 << 20 < most["job memory"] < 300 << 20 < most["machine memory"] + (100 << 20)
    assert 110 < value(trace, TOTAL.format("job CPU")) < 190
    assert value(trace, TOTAL.format("machine CPU")) * os.cpu_count() > 100
    assert min(most["machine network sent"], most["machine network received"]) > 1e6
    assert len(most) == 10


def test_the_machine_is_never_over_wholly_busy(record):
    script = "for n in $(seq $(nproc)); do timeout 1 sh -c 'while :; do :; done' & done; wait"
    trace = record(f"import os; os.system({script!r})", flags="--period 25ms")
    assert 0 < value(trace, "SELECT max(value) FROM samples WHERE name = 'machine CPU'") <= 100


def test_host_leaves_out_the_recorder_of_a_program_that_records_itself(program):
    source = "import time\nwith spanloom.record('run.loom', period=0.05): time.sleep(0.5)"
    subprocess.run(program(source), check=True)
    query = "SELECT max(value) FROM samples WHERE name = 'job memory'"
    assert value(spanloom.open("run.loom"), query) < 40 << 20


def test_perf_counts_the_job_or_says_why_not(record, run):
    (listed,) = (
        r for r in json.loads(run("items", "--format", "json").stdout) if r["item"] == "perf"
    )
    trace = record(BUSY_CHILD, flags="--item perf --without host")
    if not listed["available"]:
        assert listed["reason"] in messages(trace)
        return
    assert 130 < value(trace, TOTAL.format("task clock")) < 190
    assert value(trace, TOTAL.format("page faults")) > 1000
    names = {name for (name,) in rows(trace, "SELECT DISTINCT name FROM samples")}
    for name in ("cycles", "LLC reads", "memory reads", "memory writes", "context switches"):
        assert (name in names) != (name in messages(trace))


def test_memory_controllers_are_found_from_their_descriptions(tmp_path):
    described = {
        "type": "17",
        "cpumask": "0,24\n",
        "format/event": "config:0-7,21\n",
        "format/umask": "config:8-15\n",
        "events/cas_count_read": "event=0x104,umask=0x03\n",
        "events/cas_count_read.scale": "6.103515625e-5\n",
        "events/cas_count_write": "event=0x04,umask=0x0c\n",
    }
    for name, text in described.items():
        (path := tmp_path / "uncore_imc_0" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    for is_write, config in ((False, 1 << 21 | 0x304), (True, 0xC04)):
        found = list(perf_events.memory_events(is_write, tmp_path))
        assert found == [(perf_events.Event(17, config), cpu, 64) for cpu in (0, 24)]


def test_python_spans_the_programs_own_functions(record):
    source = """
        import asyncio, json, os, threading
        class Model:
            def forward(self):
                with spanloom.span("user"):
                    return json.dumps(list(generate()))
        def generate():
            yield fail()
        def fail():
            try:
                raise_error()
            except KeyError:
                pass
        def raise_error():
            raise KeyError
        async def task():
            await asyncio.sleep(0)
        def die():
            os._exit(3)
        thread = threading.Thread(target=Model().forward)
        thread.start()
        thread.join()
        asyncio.run(task())
        die()
    """
    trace = record(source, 3, "--item python")
    assert rows(trace, TREE) == [
        ("__main__.<module>", None),
        ("Model", "__main__.<module>"),
        ("Model.forward", None),
        ("user", "Model.forward"),
        ("generate", "user"),
        ("fail", "generate"),
        ("raise_error", "fail"),
        ("generate", "user"),
        ("task", None),
        ("task", None),
        ("die", "__main__.<module>"),
    ]
    place = json.loads(value(trace, "SELECT args FROM spans WHERE name = 'die' AND unfinished"))
    assert place == {"file": os.path.abspath("program.py"), "line": 19}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("include=json", {"dumps", "JSONEncoder.encode"}),
        ("include=json --set python.exclude=JSONEncoder", {"dumps"}),
        ("include=*/json/__init__.py,own", {"dumps", "own"}),
        ("include=*", {"dumps", "JSONEncoder.encode", "own"}),
    ],
)
def test_python_filters(record, options, expected):
    source = "import json\ndef own(): json.dumps('a')\nown()"
    trace = record(source, flags=f"--item python --set python.{options}")
    query = "SELECT name FROM spans WHERE name IN ('dumps', 'JSONEncoder.encode', 'own')"
    assert {name for (name,) in rows(trace, query)} == expected
    assert value(trace, "SELECT count(*) FROM tracks WHERE kind = 'thread'") == 1


def test_python_follows_children_and_keeps_the_users_sitecustomize(record, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("THEIRS = True")
    source = """
        import multiprocessing, sitecustomize, sys
        def work():
            assert sitecustomize.THEIRS and not any("inject" in folder for folder in sys.path)
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=work, name=method)
                child.start()
                child.join()
                assert child.exitcode == 0
    """
    trace = record(source, flags="--item python", env=os.environ | {"PYTHONPATH": str(site)})
    query = "SELECT process FROM spans JOIN tracks USING (track_id) WHERE name = 'work'"
    assert (rows(trace, query), notices(trace)) == ([("fork",), ("spawn",)], {})


def test_python_reaches_an_environment_without_spanloom(run):
    venv.create("other")
    flags = "record", "--item", "python", "-o"
    assert run(*flags, "a.loom", "other/bin/python", "-c", "(lambda: 1)()").returncode == 0
    assert rows(spanloom.open("a.loom"), TREE)[-1] == ("__main__.<lambda>", "__main__.<module>")
    assert (
        "no Python that heeds PYTHONPATH" in run(*flags, "b.loom", sys.executable, "-Ic", "").stderr
    )


def test_python_from_inside_a_program():
    def inside():
        pass

    with spanloom.record("run.loom", items="python", options={"python.include": "*.inside"}):
        inside()
    inside()
    trace = spanloom.open("run.loom")
    assert (len(rows(trace, TREE)), notices(trace), sys.getprofile()) == (1, {}, None)


def test_python_says_when_another_profiler_takes_over(record):
    trace = record("import sys; sys.setprofile(None)", flags="--item python")
    assert "another profiler took over" in messages(trace)


def test_nvml_through_a_stand_in_for_its_library(record, tmp_path):
    source = Path(__file__).with_name("data") / "nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "libnvidia-ml.so.1", source], check=True)
    trace = record("", flags="--item nvml", env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    found = dict(rows(trace, "SELECT DISTINCT name, value FROM samples WHERE name LIKE 'GPU%'"))
    assert {name[6:]: figure for name, figure in found.items() if name.startswith("GPU 0")} == {
        "use": 97,
        "memory busy": 40,
        "memory": 5 << 30,
        "power": 250.5,
        "SM clock": 1000,
        "memory clock": 2000,
        "temperature": 61,
        "throttled by power": 1,
        "throttled by heat": 0,
        "throttled by hardware": 0,
        "throttled by settings": 0,
    }
    assert len(found) == 20 and "GPU 1 use, memory busy: Not Supported" in messages(trace)
