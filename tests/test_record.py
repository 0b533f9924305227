"""`spanloom record` and `spanloom.record`, with real processes and signals."""

import os
import pty
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import SPANLOOM, notices, recording, rows, wait_for

import spanloom

COUNTS_SIGNALS = """
    import signal, sys, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, lambda number, frame: seen.append(number))
    with spanloom.span("waiting"):
        print("ready", flush=True)
        while not seen:
            time.sleep(0.001)
        time.sleep(0.5)
    sys.exit(40 + len(seen))
"""


def test_streams_files_and_status_pass_through(run):
    reader, writer = os.pipe()
    script = f"cat; echo err >&2; echo extra > /dev/fd/{writer}; exit 7"
    done = run("record", "-o", "run.loom", "--", "sh", "-c", script, input="in", pass_fds=[writer])
    assert (done.returncode, done.stdout, os.read(reader, 99)) == (7, "in", b"extra\n")
    assert done.stderr.startswith("err\n")
    trace = spanloom.open("run.loom")
    assert (trace.job["command"], trace.job["exit_status"]) == (["sh", "-c", script], 7)
    assert notices(trace) == {"nothing_recorded": 1}


def test_the_programs_options_are_its_own(run):
    assert run("record", "echo", "-o", "--help", "*").stdout == "-o --help *\n"
    assert run("record", "echo").returncode == 0
    assert len(list(Path().glob("echo-*.loom"))) == 2


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_nothing_is_overwritten(run, make):
    make(Path("run.loom"))
    done = run("record", "-o", "run.loom", "touch", "ran")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "run.loom: already exists" in done.stderr
    assert os.listdir() == ["run.loom"]


def test_a_missing_program_leaves_no_trace(run):
    done = run("record", "-o", "run.loom", "no-such-program")
    assert (done.returncode, done.stderr) == (
        1,
        "spanloom: no-such-program: No such file or directory\n",
    )
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("death", "status"),
    [
        ("os.kill(os.getpid(), 9)", 137),
        ("os._exit(3)", 3),
        ("import ctypes; ctypes.string_at(0)", 139),
    ],
)
def test_the_rings_outlive_the_program(record, death, status):
    trace = record(
        f"""
        import os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with spanloom.span("dying", rings=os.environ["SPANLOOM_RINGS"]):
            for _ in range(2550):
                with spanloom.span("done"):
                    pass
            {death}
        """,
        status,
    )
    query = "SELECT name, unfinished, depth, count(*) FROM spans GROUP BY ALL ORDER BY name"
    assert rows(trace, query) == [("done", False, 1, 2550), ("dying", True, 0, 1)]
    ((rings,),) = rows(trace, "SELECT args ->> 'rings' FROM spans WHERE unfinished")
    assert not os.path.exists(rings)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_program_once(program, send, number):
    with recording(program(COUNTS_SIGNALS), start_new_session=True) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        send(recorder.pid, number)
    assert recorder.returncode == 41
    assert rows(spanloom.open("run.loom"), "SELECT name, unfinished FROM spans") == [
        ("waiting", False)
    ]


def test_two_signals_to_the_group_each_arrive_once(program):
    with recording(program(COUNTS_SIGNALS), start_new_session=True) as recorder:
        recorder.stdout.readline()
        os.killpg(recorder.pid, signal.SIGTERM)
        os.killpg(recorder.pid, signal.SIGHUP)
    assert recorder.returncode == 42


def test_a_signal_follows_a_program_that_left_the_group(program):
    command = program("    import os; os.setpgid(0, 0)" + COUNTS_SIGNALS)
    with recording(command, start_new_session=True) as recorder:
        recorder.stdout.readline()
        os.killpg(recorder.pid, signal.SIGTERM)
    assert recorder.returncode == 41


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "2>/dev/full", "<&-"])
def test_the_status_survives_broken_streams(redirection):
    line = f"\"$0\" record sh -c 'exit 3' {redirection}"
    done = subprocess.run(["sh", "-c", line, SPANLOOM], capture_output=True)
    assert (done.returncode, done.stdout) == (3, b"")


def test_ctrl_c_on_a_terminal_reaches_the_program_once(program):
    terminal, device = pty.openpty()
    with recording(program(COUNTS_SIGNALS), preexec_fn=lambda: claim(device)) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        os.write(terminal, b"\x03")
    assert recorder.returncode == 41


def claim(device):
    output = os.dup(1)
    os.login_tty(device)
    os.dup2(output, 1)


def test_ignored_signals_stay_ignored(run, program):
    command = program("import signal; print(signal.getsignal(signal.SIGHUP).name)")
    done = run("record", *command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert done.stdout == "SIG_IGN\n"


def test_a_process_with_no_room_for_a_ring_runs_on_and_is_counted(record):
    trace = record("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with spanloom.span("lost"):
            pass
    """)
    assert notices(trace) == {"unrecorded_process": 1}


def test_a_process_left_running_is_counted(record):
    trace = record("""
        import os, time
        reader, writer = os.pipe()
        if os.fork() == 0:
            with spanloom.span("daemon"):
                os.write(writer, b"x")
                while os.path.exists(os.environ["SPANLOOM_RINGS"]):
                    time.sleep(0.01)
        else:
            os.read(reader, 1)
    """)
    assert notices(trace) == {"still_running": 1, "unfinished_span": 1}


def test_recording_from_inside_a_program():
    child = [sys.executable, "-c", "import spanloom; spanloom.mark('child')"]
    for name in ("first.loom", "second.loom"):
        with spanloom.span("outside"), spanloom.record(name), spanloom.span(name):
            subprocess.run(child, check=True)
            with (
                pytest.raises(spanloom.TraceError, match="already"),
                spanloom.record("nested.loom"),
            ):
                pass
        trace = spanloom.open(name)
        assert rows(trace, "SELECT name FROM spans UNION ALL SELECT name FROM marks") == [
            (name,),
            ("child",),
        ]
        assert notices(trace) == {}
    with pytest.raises(spanloom.TraceError, match="already exists"), spanloom.record("first.loom"):
        pass


def test_a_program_killed_while_it_records_itself_leaves_its_trace(program):
    source = """
        import os
        with spanloom.record("run.loom"), spanloom.span("dying"):
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run(program(source)).returncode == -9
    assert rows(spanloom.open("run.loom"), "SELECT name, unfinished FROM spans") == [
        ("dying", True)
    ]


def test_a_signal_during_start_up_is_not_lost():
    with recording(["sleep", "30"], start_new_session=True) as recorder:
        wait_for(Path("run.loom").exists)
        os.killpg(recorder.pid, signal.SIGTERM)
    assert recorder.returncode == 143


def test_the_probe_keeps_no_descriptor(record):
    source = """
        import os
        spanloom.mark("attached")
        assert len(os.listdir("/proc/self/fd")) == 4
    """
    assert notices(record(source)) == {}


def test_with_closed_streams_and_many_descriptors(program):
    source = "import os\nspanloom.mark('a')\nos.system('yes | head -9999')\nspanloom.mark('b')"
    line = 'ulimit -n 2000; for n in $(seq 3 1200); do eval "exec $n</dev/null"; done; "$@" <&- >&-'
    command = [SPANLOOM, "record", "-o", "run.loom", *program(source)]
    assert subprocess.run(["bash", "-c", line, "bash", *command]).returncode == 0
    trace = spanloom.open("run.loom")
    assert (rows(trace, "SELECT name FROM marks"), notices(trace)) == ([("a",), ("b",)], {})


def test_a_path_that_could_not_be_opened_is_refused_first(run):
    done = run("record", "-o", os.fsdecode(b"bad\xff.loom"), "touch", "ran")
    assert (done.returncode, os.listdir()) == (1, []) and "not UTF-8" in done.stderr


def test_a_fork_server_joins_each_recording_and_no_stray_child_is_left(program):
    source = """
        import contextlib, multiprocessing, os
        if __name__ == "__main__":
            with spanloom.record("none.loom"), contextlib.suppress(ChildProcessError):
                os.wait()
            for name in ("a.loom", "b.loom"):
                with spanloom.record(name):
                    context = multiprocessing.get_context("forkserver")
                    (child := context.Process(target=spanloom.mark, args=[name])).start()
                    child.join()
    """
    subprocess.run(program(source), check=True, timeout=60)
    for name in ("a.loom", "b.loom"):
        assert rows(spanloom.open(name), "SELECT name FROM marks") == [(name,)]


def test_of_two_threads_that_start_recording_one_is_refused():
    def record(name):
        with spanloom.record(name):
            time.sleep(0.5)

    with ThreadPoolExecutor() as pool:
        started = [pool.submit(record, name) for name in ("a.loom", "b.loom")]
    assert sorted(type(each.exception()).__name__ for each in started) == ["NoneType", "TraceError"]


def test_an_interrupted_start_leaves_nothing(program):
    source = """
        import os, signal, time
        record = spanloom.record
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            with record("run.loom"):
                time.sleep(1)
        except KeyboardInterrupt:
            time.sleep(3)
            assert not os.path.exists("run.loom/ballast")
    """
    subprocess.run(program(source), check=True)
