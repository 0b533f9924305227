import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hosts import serving
from support import kill_at_once, messages, needs, notices, recording, rows, value, wait_for
from xrt_support import build_host

import spanloom
from spanloom.aie import ini
from spanloom.backends import Launch
from spanloom.backends.xrt import settings, writers

needs_xrt = needs(os.path.exists("/usr/include/xrt"), "install g++, libxrt-dev and uuid-dev")
RANGE = 'copy, "in"\nand out'
FLAGS = "--item xrt --without host"
# XRT dumps OpenCL calls as it goes, even with no card.
POLLING = """
import ctypes, os, select, sys
library, count = ctypes.CDLL("libxilinxopencl.so.2"), ctypes.c_uint()
while not select.select([0], [], [], 0.02)[0]:
    library.clGetPlatformIDs(0, None, ctypes.byref(count))
os.abort()
"""
# What needs a card is written by a stand-in, where XRT would write it.
BOARD = f"""
import os, sys
sys.path.append({str(Path(__file__).parent)!r})
from xrt_support import DEVICE, call, vtf
os.chdir(os.environ["Debug.profiling_directory"])
start, end = call(1, 1000, 9000, 1, "KERNEL,1,2")
for name, events in ("device_trace_1.csv", [start]), ("2-device_trace_1.csv", [end]):
    with open(name, "w") as file:
        file.write(vtf(events, ["add", "add_1"], rows=DEVICE, pid=os.getpid()))
with open("summary.csv", "w") as file:
    file.write("Profile Summary\\nTRACE_BUFFER_FULL,card-1,true\\n")
with open("aie_trace_0_0.txt", "w") as file:
    file.write(open(os.environ["WORDS"]).read())
"""


def copies():
    return list(Path("run.loom/xrt").glob("*.before-*"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_host(tmp_path_factory.mktemp("xrt"))


@pytest.fixture
def host(built, monkeypatch):
    for name, value_ in built[1].items():
        monkeypatch.setenv(name, value_)
    return built[0]


@pytest.fixture
def recorded(run):
    def recorded(*words, status=0):
        done = run("record", "-o", "run.loom", *FLAGS.split(), *words)
        assert done.returncode == status, done.stderr
        return spanloom.open("run.loom"), done.stdout

    return recorded


def counts(trace):
    return dict(rows(trace, "SELECT name, count(duration_ns) FROM spans GROUP BY 1"))


def kill_all(job):
    family = [(root := psutil.Process(job.pid)), *root.children(recursive=True)]
    kill_at_once(family)
    wait_for(lambda: not any(os.path.exists(f"/proc/{p.pid}/exe") for p in family))


def check_clock(clock, printed):
    earliest_ns, latest_ns = map(int, printed.split())
    assert earliest_ns - clock["error_ns"] <= clock["zero_ns"] <= latest_ns + clock["error_ns"]


@needs_xrt
def test_every_call_and_range_is_there_on_our_clock_and_the_users_files_stay(recorded, host):
    mine = {
        "xrt.ini": b"[Debug]\r\nnative_xrt_trace=0\r\ntrace_buffer_size=16MB\r\nlop_trace=1\r\n",
        "xrt.run_summary": b"an earlier run's",
    }
    for name, content in mine.items():
        Path(name).write_bytes(content)
    written_ns = Path("xrt.run_summary").stat().st_mtime_ns
    trace, printed = recorded(host, 500)
    profile = Path("run.loom/xrt/summary.csv").read_text()
    calls = [line[6:].split(",")[:2] for line in profile.split("\n") if line[:9] == "ENTRY:xrt"]
    assert counts(trace) == {RANGE: 500, "READ": 500, "WRITE": 500} | {n: int(c) for n, c in calls}
    assert counts(trace)["xrt::bo::sync"] == 1000
    assert rows(trace, "SELECT name, category FROM marks") == [("copied", "user")]
    (clock,) = trace.metadata["xrt"]["clocks"].values()
    check_clock(clock, printed)
    assert 0 < value(trace, "SELECT min(start_ns) FROM spans") - clock["zero_ns"] < 5e9
    assert rows(trace, "SELECT DISTINCT process FROM tracks") == [("xrt_host",)]
    assert {path.name: path.read_bytes() for path in Path().glob("*") if path.is_file()} == mine
    assert Path("xrt.run_summary").stat().st_mtime_ns == written_ns
    assert sorted(os.listdir("run.loom/xrt")) == ["summary.csv", "xrt.ini", "xrt.run_summary"]
    for understood in (
        "trace_buffer_size,16MB",
        "lop_trace,1",
        "opencl_trace,0",
        "continuous_trace,1",
    ):
        assert f"XRT_INI_SETTING,{understood}" in profile
    assert notices(trace) == {"item_incomplete": 1}
    assert "xrt.ini: line 3: trace_buffer_size" in messages(trace)


@needs_xrt
def test_each_process_of_a_script_has_its_own_clock_and_a_crash_is_explained(recorded, host):
    script = f"{host} 3 && sleep 0.3 && {host} 4 && sleep 0.3 && {host} 5 abort"
    trace, printed = recorded("sh", "-c", script, status=134)
    query = "SELECT pid, count(*) FROM spans JOIN tracks USING (track_id) WHERE category = 'user'"
    found = rows(trace, f"{query} GROUP BY 1 ORDER BY 2")
    assert [count for _, count in found] == [3, 4]
    for (pid, _), line in zip(found, printed.splitlines(), strict=False):
        check_clock(trace.metadata["xrt"]["clocks"][pid], line)
    assert notices(trace) == {"not_written": 3}
    assert "native API calls" in messages(trace) and "user ranges" in messages(trace)
    assert not Path("xrt.run_summary").exists()


@needs_xrt
@pytest.mark.parametrize("is_all_killed", [False, True])
def test_dumps_come_in_while_it_runs_and_outlive_a_crash(host, is_all_killed):
    Path("xrt.ini").write_text("[Debug]\ndevice_trace=off\n")  # emulation would warn
    Path("xrt.run_summary").write_text("mine")
    with recording([sys.executable, "-c", POLLING], FLAGS, stdin=subprocess.PIPE) as job:
        wait_for(lambda: any(Path("run.loom").glob("*/xrt/clocks.json")))
        wait_for(lambda: counts(spanloom.open("run.loom")))
        early = counts(spanloom.open("run.loom"))["clGetPlatformIDs"]
        if is_all_killed:
            kill_all(job)
    trace = spanloom.open("run.loom")
    query = "SELECT count(*), count(DISTINCT start_ns) FROM spans"
    ((total, distinct),) = rows(trace, query)
    assert total == distinct >= early > 0
    assert "the events since the last dump" in messages(trace)
    assert Path("xrt.run_summary").read_text() == "mine" and trace.metadata["xrt"]["error_ns"]


@needs_xrt
def test_a_program_that_outlasts_the_recording_leaves_its_files_in_the_trace(host):
    Path("xrt.run_summary").write_text("mine")
    with recording([host, "3", "wait"], FLAGS + " --duration 0.3", stdin=subprocess.PIPE):
        wait_for(lambda: Path("run.loom/metadata-0.json").exists())
    assert "run.loom/xrt" in messages(spanloom.open("run.loom"))
    wait_for(lambda: not copies())
    assert Path("xrt.run_summary").read_text() == "mine"
    assert counts(spanloom.open("run.loom/xrt"))[RANGE] == 3


@needs_xrt
def test_a_program_left_in_the_background_keeps_its_files(host):
    Path("xrt.run_summary").write_text("mine")
    script = f"exec 3<&0; {host} 3 wait <&3 >said & until [ -s said ]; do sleep 0.01; done"
    script += f"; sleep 0.3; {host} 4"
    with recording(["bash", "-c", script], FLAGS, stdin=subprocess.PIPE) as job:
        job.wait()
    assert "run.loom/xrt" in messages(spanloom.open("run.loom"))
    wait_for(lambda: not copies())
    assert Path("xrt.run_summary").read_text() == "mine"
    assert counts(spanloom.open("run.loom"))[RANGE] == 4
    assert counts(spanloom.open("run.loom/xrt"))[RANGE] == 3


@needs_xrt
def test_summaries_outlive_a_script_that_changes_directory(recorded, host):
    mine = {Path(each, "xrt.run_summary"): f"from {each}" for each in (".", "a/b", "c", "d")}
    for path, text in mine.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    trace, _ = recorded("bash", "-c", f"cd a/b && {host} 3 && sleep 0.3 && cd ../../c && {host} 4")
    assert counts(trace)[RANGE] == 7
    assert {path: path.read_text() for path in mine} == mine
    assert not copies()


@needs_xrt
def test_two_recordings_in_one_folder_put_the_users_summary_back(host):
    Path("xrt.run_summary").write_text("mine")
    jobs = []
    for name in ("first.loom", "second.loom"):
        jobs.append(recording([host, "3", "wait"], f"{FLAGS} -o {name}", stdin=subprocess.PIPE))
        jobs[-1].stdout.readline()
    for job in jobs:
        job.communicate()
    assert Path("xrt.run_summary").read_text() == "mine"


@needs_xrt
def test_a_recording_above_another_puts_the_users_summary_back(host):
    Path("sub").mkdir()
    Path("sub/xrt.run_summary").write_text("mine")
    with recording([host, "3", "wait"], FLAGS, stdin=subprocess.PIPE, cwd="sub") as first:
        first.stdout.readline()
        script = f"echo; read line; cd sub; {host} 3"
        with recording(["bash", "-c", script], FLAGS, stdin=subprocess.PIPE) as second:
            second.stdout.readline()
            first.communicate()
            second.communicate()
    assert Path("sub/xrt.run_summary").read_text() == "mine"


@needs_xrt
@pytest.mark.parametrize("had_one", [False, True])
def test_opening_a_killed_recording_leaves_a_later_runs_summary_alone(host, had_one):
    if had_one:
        Path("xrt.run_summary").write_text("mine")
    with recording([host, "3", "wait"], FLAGS, stdin=subprocess.PIPE) as job:
        job.stdout.readline()
        wait_for(lambda: any(Path("run.loom").glob("*/xrt/job.json")))
        kill_all(job)
    subprocess.run([host, "3"], check=True)
    later = Path("xrt.run_summary").read_bytes()
    assert "not_written" in notices(spanloom.open("run.loom"))
    assert Path("xrt.run_summary").read_bytes() == later
    assert len(copies()) == had_one


def test_processes_that_share_a_file_are_told_from_a_fork(tmp_path):
    def holder(file):
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)

    (store := tmp_path.resolve() / "store").mkdir()
    with open(store / "summary.csv", "w") as file, holder(file), holder(file):
        assert not writers.is_any_shared(store)
        file.close()
        assert writers.is_any_shared(store) and len(writers.still_running(store)) == 2
        Path(file.name).write_text("Profile Summary")
        assert not writers.still_running(store)


@needs_xrt
def test_the_client_brings_it_off_the_board(run, host, tmp_path):
    job = {"app": host, "app_parameters": "7", "result_dir": "out", "items": "xrt"}
    with serving(tmp_path / "workspace") as daemon:
        done = run("client", "--host", daemon.host, "--profile", json.dumps(job))
        again = run("record", "--host", daemon.host, "-o", "run.loom", *FLAGS.split(), host, 7)
    assert (done.returncode, again.returncode) == (0, 0), done.stderr + again.stderr
    for trace in map(spanloom.open, (*Path("out").iterdir(), "run.loom")):
        assert counts(trace)[RANGE] == 7 and trace.metadata["xrt"]["error_ns"]


def test_calls_within_pauses_are_left_out_though_they_come_at_the_end(record):
    source = f"""
        import os, sys, time
        sys.path.append({str(Path(__file__).parent)!r})
        from xrt_support import call, vtf
        zero_ns, events = time.monotonic_ns(), []
        with open(os.environ["Debug.profiling_directory"] + "/native_trace.csv", "w") as file:
            for number in range(5):
                spanloom.pause() if number % 2 else spanloom.resume()
                now_ns = time.monotonic_ns() - zero_ns + 100_000_000 * bool(number)
                events += call(2 * number + 1, now_ns, now_ns + number)
                time.sleep(0.2)
            file.write(vtf(events))
        """
    trace = record(source, flags=FLAGS + " --set xrt.period=10ms")
    assert rows(trace, "SELECT duration_ns FROM spans ORDER BY 1") == [(0,), (2,), (4,)]


def test_device_and_ai_engine_trace_join_the_recording(record, corpus, monkeypatch):
    monkeypatch.setenv("WORDS", str(words := corpus / "amd/aie/core-events.txt"))
    Path("core_1_2.elf").write_text("looked at")
    trace = record(BOARD, flags=FLAGS)
    assert {"aie_trace_0_0.txt", "core_1_2.elf"} < set(os.listdir("run.loom/xrt"))
    (clock,) = trace.metadata["xrt"]["clocks"].values()
    joined = "FROM spans JOIN tracks USING (track_id) WHERE process"
    assert rows(trace, f"SELECT process, name, start_ns, duration_ns {joined} LIKE 'card%'") == [
        ("card-1", "add_1", clock["zero_ns"] + 1000, 8000)
    ]
    count = value(spanloom.open(words), "SELECT count(*) FROM spans")
    assert rows(trace, f"SELECT count(*), min(start_ns) {joined} LIKE 'AIE%'") == [
        (count, clock["zero_ns"])
    ]
    assert "card-1: raise trace_buffer_size" in messages(trace) and "aie" in trace.metadata


def test_a_program_without_xrt_and_a_file_that_xrt_drops_get_notices(recorded, run):
    Path("my.ini").write_text("[Debug]\nxrt_trace=true\n", "utf-8-sig")
    told = messages(recorded("--set", "xrt.ini=my.ini", "true")[0])
    assert "XRT wrote no trace" in told and "my.ini: XRT ignores the whole file" in told
    done = run("record", "-o", "no.loom", "--item", "xrt", "--set", "xrt.ini=gone.ini", "true")
    assert done.returncode and "gone.ini: No such file" in done.stderr


@pytest.mark.parametrize(
    ("data", "start"),
    [
        (b"[Debug]\rxrt_trace=true\r", "line 1: line ends"),
        (b"# mine\n[debug]\nxrt_trace=true\n", "line 2: [debug]"),
        (b"[Runtime]\nverbosity=4\n[AIE_trace_settings]\nbuffer_size=16M\n", ""),
        (b"", ""),
    ],
)
def test_a_fault_under_no_key_is_named_too(tmp_path, data, start):
    launch = Launch(1, is_running=False, command=["host"])
    fault = settings.fault_in(data, settings.apply(launch, ini.read(data).values, tmp_path))
    assert ": ".join(fault.split(": ")[:2]) == start


def test_the_users_file_is_the_one_that_xrt_would_read(monkeypatch):
    monkeypatch.delenv("XRT_INI_PATH", raising=False)
    Path("work/bin").mkdir(parents=True)
    Path("work/bin/host").touch(0o755)
    launch = Launch(1, is_running=False, command=["bin/host"], directory="work")
    launch.environment["XRT_INI_PATH"] = "named.ini"
    assert settings.users_file(launch) is None
    for name in ("sdaccel.ini", "xrt.ini", "bin/xrt.ini", "named.ini"):
        Path("work", name).touch()
        assert settings.users_file(launch).samefile(Path("work", name))


@pytest.mark.parametrize("user", [0, 1000])
def test_settings_merge_by_key_and_reach_root_as_variables(monkeypatch, tmp_path, user):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    monkeypatch.setenv("Debug.device_trace", "coarse")
    users = ini.read(
        b"[Debug]\ncontinuous_trace=0\naie_trace=1\nprofiling_directory=out\n[Other]\nkey=1\n"
        b'[AIE_trace_settings]\ngraph_based_aie_tile_metrics="all:all:functions"\n'
    ).values
    launch = Launch(1, is_running=False, command=["host"])
    settings.apply(launch, users, tmp_path)
    merged = ini.read(Path(launch.environment["XRT_INI_PATH"]).read_bytes()).values
    assert Path(merged.pop(("Debug", "profiling_directory"))).samefile(tmp_path)
    del users["Debug", "profiling_directory"]
    assert merged.items() >= users.items() and merged["Debug", "native_xrt_trace"] == "true"
    assert ("AIE_trace_settings", "tile_based_aie_tile_metrics") not in merged
    given = launch.environment.get
    assert (given("Debug.aie_trace"), given("Debug.continuous_trace")) == ("true", "0")
    assert not given("Debug.device_trace") and not given("Other.key")
    selection = given("AIE_trace_settings.graph_based_aie_tile_metrics")
    assert selection == (None if user else "all:all:functions")
