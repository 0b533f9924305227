"""What a full buffer does, and when recording is on."""

import os
import signal
import subprocess
import time

import pytest
from support import messages, notices, recording, rows, value, wait_for

import spanloom

COUNT = 200_000
FLOOD = f"""
    with spanloom.span("outer"):
        for n in range({COUNT}):
            with spanloom.span("numbered", n=n):
                pass
"""
RANGE = """SELECT count(*), min((args ->> 'n')::INT), max((args ->> 'n')::INT)
           FROM spans WHERE name = 'numbered' AND NOT unfinished"""
TICKS = """
    import time
    began = time.monotonic()
    with spanloom.span("outer"):
        while time.monotonic() - began < {}:
            with spanloom.span("tick"):
                time.sleep(0.005)
"""
STEERED = """
    import sys
    print(flush=True)
    for line in sys.stdin:
        spanloom.mark(line.strip())
        print(flush=True)
"""


@pytest.mark.parametrize("offload", ["--no-periodic-offload", "--offload-interval 100us"])
def test_waiting_loses_nothing_in_the_smallest_buffer(record, offload):
    trace = record(FLOOD, flags=f"--buffer-size 64K {offload}")
    assert (rows(trace, RANGE), notices(trace)) == ([(COUNT, 0, COUNT - 1)], {})


def test_without_offload_dropping_keeps_the_first_bufferful(record):
    trace = record(FLOOD, flags="--buffer-size 1M --no-periodic-offload --when-full drop")
    ((count, first, last),) = rows(trace, RANGE)
    assert (first, last) == (0, count - 1) and 10_000 < count < 15_000
    assert notices(trace) == {"dropped_event": COUNT - count}
    assert rows(trace, "SELECT unfinished FROM spans WHERE name = 'outer'") == [(False,)]
    last_ns = value(trace, "SELECT max(start_ns) FROM spans")
    ((start_ns, end_ns),) = rows(trace, "SELECT start_ns, end_ns FROM notices")
    assert last_ns < start_ns < end_ns


def test_every_event_is_stored_or_counted_when_threads_drop(record):
    source = """
        import threading
        def nest(depth):
            with spanloom.span("a"):
                spanloom.mark("m", text="x" * depth)
                spanloom.counter("c", depth)
                if depth:
                    nest(depth - 1)
        def work():
            for _ in range(100):
                nest(99)
        for _ in range(3):
            threads = [threading.Thread(target=work) for _ in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
    """
    trace = record(source, flags="--buffer-size 64K --when-full drop --without host")
    tables = (f"SELECT track_id FROM {table}" for table in ("spans", "marks", "samples"))
    stored = f"SELECT count(*) FROM ({' UNION ALL '.join(tables)}) JOIN tracks USING (track_id)"
    assert notices(trace) == {"dropped_event": 3 * 4 * 100 * 100 * 3 - value(trace, stored)}


@pytest.mark.parametrize(
    "flags", ["--keep 1M", "--when-full overwrite --buffer-size 1M --no-periodic-offload"]
)
def test_a_flight_recorder_keeps_the_last_megabytes(record, flags):
    source = FLOOD + "        import os; os.kill(os.getpid(), 9)"
    trace = record(source, 137, f"{flags} --without host")
    ((count, first, last),) = rows(trace, RANGE)
    assert (first, last) == (COUNT - count, COUNT - 1) and 18_000 < count < 32_000
    waits = value(trace, "SELECT coalesce(sum(count), 0) FROM notices WHERE kind = 'buffer_wait'")
    stored = value(trace, "SELECT count(*) FROM spans")
    assert stored + notices(trace)["overwritten_event"] == COUNT + waits + 1
    parents = """SELECT DISTINCT p.name, p.unfinished FROM spans s LEFT JOIN spans p
                 ON s.parent_id = p.span_id WHERE s.name = 'numbered'"""
    assert rows(trace, parents) == [("outer", True)]
    assert len(os.listdir("run.loom")) < 24


def test_a_flight_recorder_keeps_the_last_seconds_and_opens_live(program):
    with recording(program("    print(flush=True)" + TICKS.format(3)), "--keep 1s") as job:
        job.stdout.readline()
        while job.poll() is None:
            with spanloom.open("run.loom") as live:
                assert value(live, "SELECT count(*) FROM spans WHERE name = 'tick'") < 400
    trace = spanloom.open("run.loom")
    first_ns = value(trace, "SELECT min(start_ns) FROM spans WHERE name = 'tick'")
    assert 0.98e9 < trace.job["end_ns"] - first_ns < 1.5e9
    assert notices(trace).keys() == {"overwritten_event"}


def test_delay_and_duration_leave_the_program_running(program):
    source = TICKS.format(3) + "    print('done'); exit(7)"
    with recording(program(source), "--delay 500ms --duration 1s") as job:
        wait_for(lambda: os.path.exists("run.loom/metadata-0.json"))
        assert job.poll() is None
        assert job.communicate()[0] == "done\n"
    trace = spanloom.open("run.loom")
    ((first_ns, last_ns),) = rows(trace, "SELECT min(start_ns), max(start_ns) FROM spans")
    assert 0.5e9 <= first_ns - trace.job["start_ns"] < 0.8e9
    assert 1.3e9 < last_ns - trace.job["start_ns"] < 1.7e9
    assert value(trace, "SELECT min(time_ns) FROM samples") - trace.job["start_ns"] >= 0.5e9
    assert job.returncode == trace.job["exit_status"] == 7
    assert notices(trace).keys() <= {"paused", "unfinished_span"}


@pytest.mark.parametrize(
    ("steps", "expected"), [("10:13", [10, 11, 12]), (":2", [0, 1]), ("18:", [18, 19])]
)
@pytest.mark.parametrize(
    "loop",
    [
        "with spanloom.span('step'): spanloom.mark(n)",
        "spanloom.mark(n); spanloom.step()",
        "with spanloom.span('step'): spanloom.mark(n); spanloom.step()",
    ],
)
def test_steps(record, loop, steps, expected):
    trace = record(f"for n in range(20):\n    {loop}", flags=f"--steps {steps}")
    assert rows(trace, "SELECT name::INT FROM marks") == [(n,) for n in expected]
    assert value(trace, "SELECT count(duration_ns) FROM spans") == len(expected) * ("with" in loop)


def test_a_process_without_steps_follows_those_with_them(record):
    source = """
        import subprocess, sys
        for n in range(4):
            subprocess.run([sys.executable, "-c", f"import spanloom; spanloom.mark('{n}')"])
            spanloom.step()
    """
    assert rows(record(source, flags="--steps 1:3"), "SELECT name FROM marks") == [("1",), ("2",)]


def test_steps_that_never_come_are_a_notice(record):
    assert "no step was recorded (the program made 1)" in messages(
        record("spanloom.step()", flags="--steps 5:6")
    )


def test_pause_and_resume_from_the_program(record):
    trace = record("""
        import time
        with spanloom.span("ends while paused"):
            spanloom.pause()
        with spanloom.span("begins while paused"):
            spanloom.mark("hidden")
            time.sleep(0.1)
            spanloom.resume()
            spanloom.mark("shown")
    """)
    assert rows(trace, "SELECT name, unfinished FROM spans") == [("ends while paused", False)]
    ((name, shown_ns),) = rows(trace, "SELECT name, time_ns FROM marks")
    ((kind, start_ns, end_ns),) = rows(trace, "SELECT kind, start_ns, end_ns FROM notices")
    assert (name, kind) == ("shown", "paused") and start_ns + 1e8 < end_ns < shown_ns


def test_the_controls_do_nothing_when_nothing_records():
    assert [spanloom.pause(), spanloom.resume(), spanloom.step()] == [None] * 3


def say(job, word):
    job.stdin.write(word + "\n")
    job.stdin.flush()
    job.stdout.readline()


def test_pause_and_resume_by_signal_and_by_command(program, run):
    with recording(program(STEERED), "--paused --toggle-signal usr2", stdin=-1) as job:
        job.stdout.readline()
        say(job, "paused")
        job.send_signal(signal.SIGUSR2)
        wait_for(lambda: "paused" in notices(spanloom.open("run.loom")))
        say(job, "signalled")
        assert run("pause", "run.loom").returncode == 0
        say(job, "paused again")
        assert run("resume", "run.loom").returncode == 0
        say(job, "resumed")
    trace = spanloom.open("run.loom")
    assert rows(trace, "SELECT name FROM marks") == [("signalled",), ("resumed",)]
    assert (job.returncode, notices(trace)) == (0, {"paused": 2})
    assert "run.loom: you are not recording it" in run("pause", "run.loom").stderr


def test_settings_from_inside_a_program(write):
    job = write('{"without": ["host"], "toggle_signal": "USR1", "paused": false}', "job.json")
    with spanloom.record("run.loom", job=job, paused=True, buffer_size="64K"):
        spanloom.mark("hidden")
        signal.raise_signal(signal.SIGUSR1)
        spanloom.mark("shown")
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL
    query = "SELECT name FROM marks UNION ALL SELECT name FROM samples"
    assert rows(spanloom.open("run.loom"), query) == [("shown",)]


def test_ctrl_c_gives_a_whole_trace(program):
    command = program("    print(flush=True)" + TICKS.format(60))
    with recording(command, "--item python", start_new_session=True, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        time.sleep(0.2)
        os.killpg(job.pid, signal.SIGINT)
    trace = spanloom.open("run.loom")
    assert (job.returncode, notices(trace)) == (130, {})
    assert value(trace, "SELECT count(duration_ns) FROM spans WHERE name = 'outer'") == 1
    assert not [name for name in os.listdir("run.loom") if "." not in name]


def test_the_toggle_signal_may_go_to_the_whole_group(program):
    flags = "--paused --toggle-signal USR1"
    with recording(program(STEERED), flags, stdin=-1, start_new_session=True) as job:
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGUSR1)
        wait_for(lambda: "paused" in notices(spanloom.open("run.loom")))
    assert job.returncode == 0


def test_a_shared_span_entered_while_paused_ends_no_other(record):
    trace = record("""
        with (shared := spanloom.span("shared")):
            spanloom.pause()
            with shared:
                spanloom.resume()
            spanloom.mark("within")
    """)
    assert rows(trace, "SELECT time_ns < start_ns + duration_ns FROM spans, marks") == [(True,)]


def test_the_programs_own_steps_replace_the_optimizers(record):
    source = """
        steps = spanloom.probe._writer.attached().steps
        for n in range(6):
            for _ in range(8):
                steps.end("optimizer")
            spanloom.mark(n)
            spanloom.step()
    """
    trace = record(source, flags="--steps 2:4")
    assert rows(trace, "SELECT name FROM marks") == [("2",), ("3",)]
    assert "steps_recounted" in notices(trace)


def test_a_hang_pushes_nothing_out_of_a_flight_recorder(program, run):
    source = "    with spanloom.span('last'): print(flush=True)\n    input()"
    with recording(program(source), "--keep 200ms", stdin=-1) as job:
        job.stdout.readline()
        time.sleep(1.5)
        shown = run("summary", "run.loom").stdout
        job.communicate("\n")
    assert "MainThread: in no span, after last" in shown
