"""Deaths, power cuts and full disks, with real processes and real file systems."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from kills import VICTIMS, kill_all, kill_once
from support import (
    SPANLOOM,
    can_unshare,
    messages,
    notices,
    recording,
    rows,
    value,
    wait_for,
)

import spanloom

NUMBERED = "SELECT count(*), max((args ->> 'n')::INT) + 1 FROM spans WHERE name = 'numbered'"
WAITS_THEN_FLOODS = """
    import os, sys
    with spanloom.span("outer"):
        print(os.environ["SPANLOOM_RINGS"], flush=True)
        sys.stdin.readline()
        for n in range(300_000):
            with spanloom.span("numbered", n=n):
                pass
        print("survived", flush=True)
        sys.stdin.readline()
"""


def is_program(process):
    return process.cmdline()[-1].endswith("program.py") and "record" not in process.cmdline()


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_at_a_random_moment_loses_and_doubles_nothing(tmp_path, victim, is_inside):
    for seed in range(2):
        (folder := tmp_path / str(seed)).mkdir()
        kill_once(folder, victim, is_inside, random.Random(f"{victim} {is_inside} {seed}"))


def test_summary_says_what_each_thread_was_doing(record, run):
    source = """
        import os, threading, time
        def load():
            with spanloom.span("load"), spanloom.span("read"):
                ready.set()
                time.sleep(60)
        ready = threading.Event()
        threading.Thread(target=load, name="loader").start()
        ready.wait()
        with spanloom.span("step"):
            pass
        os.kill(os.getpid(), 9)
    """
    record(source, 137, env=os.environ | {"RANK": "3"})
    shown = run("summary", "run.loom").stdout
    assert "rank 3: program.py / loader: in load > read (since" in shown
    assert "rank 3: program.py / MainThread: in no span, after step (since" in shown


def test_a_successor_can_be_killed_too(program):
    with recording(program(WAITS_THEN_FLOODS), "--buffer-size 64K", stdin=-1) as job:
        rings = job.stdout.readline().strip()
        (standby,) = (p for p in psutil.Process(job.pid).children() if "standby" in p.cmdline())
        job.kill()
        wait_for(lambda: notices(spanloom.open("run.loom")).get("recorder_died"))
        standby.kill()
        assert job.communicate("\n\n", timeout=60)[0] == "survived\n"
    wait_for(lambda: not os.path.exists(rings))
    trace = spanloom.open("run.loom")
    assert (rows(trace, NUMBERED), notices(trace)) == ([(300_000,) * 2], {"recorder_died": 2})


def test_with_no_recorder_left_the_program_runs_on_and_its_drops_are_counted(program):
    with recording(program(WAITS_THEN_FLOODS), "--buffer-size 1M --without host", stdin=-1) as job:
        rings = job.stdout.readline().strip()
        kill_all(job, spare=is_program)
        job.stdin.write("\n")
        job.stdin.flush()
        assert job.stdout.readline() == "survived\n"
        live = spanloom.open("run.loom")
        assert "still_recording" in notices(live) and os.path.exists(rings)
        shutil.copytree("run.loom", "copy.loom")
        job.communicate("\n")
    assert "recording_cut_off" in notices(spanloom.open("copy.loom")) and os.path.exists(rings)
    os.rename("run.loom", "moved.loom")
    wait_for(lambda: "still_recording" not in notices(spanloom.open("moved.loom")))
    trace = spanloom.open("moved.loom")
    ((stored, _),) = rows(trace, NUMBERED)
    assert stored > 10_000 and stored + notices(trace)["dropped_event"] == 300_000
    assert rows(trace, "SELECT unfinished FROM spans WHERE name = 'outer'") == [(False,)]
    assert not os.path.exists(rings)


def test_a_trace_recovered_later_ends_when_its_program_did(program):
    with recording(program(WAITS_THEN_FLOODS), stdin=-1) as job:
        job.stdout.readline()
        kill_all(job)
    killed_ns = time.monotonic_ns()
    trace = spanloom.open("run.loom")
    assert value(trace, "SELECT start_ns FROM spans") <= trace.job["end_ns"] < killed_ns


def test_a_live_trace_opens_whole_at_any_moment(program, run):
    source = """
        import itertools
        with spanloom.span("outer"):
            print(flush=True)
            for n in itertools.count():
                with spanloom.span("numbered", n=n, padding="x" * 200):
                    pass
    """
    with recording(program(source)) as job:
        try:
            job.stdout.readline()
            seen = 0
            while seen < 400_000:
                with spanloom.open("run.loom") as trace:
                    ((count, highest),) = rows(trace, NUMBERED)
                    assert count == (highest or 0) >= seen
                    assert notices(trace).keys() == {"still_recording", "unfinished_span"}
                    seen = count
            assert run("convert", "run.loom", "-o", "saved.loom").returncode == 0
        finally:
            job.terminate()
    shutil.rmtree("run.loom")
    assert rows(spanloom.open("saved.loom"), NUMBERED)[0][0] >= seen


# Runs the recorder, and notes what each sync has made safe. Its files only ever grow.
NOTES_SYNCS = """
import json, os, stat, sys
from spanloom.cli.main import main
fsync, log = os.fsync, os.open("disk/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
def noting_fsync(descriptor):
    status, path = os.fstat(descriptor), os.readlink(f"/proc/self/fd/{descriptor}")
    if stat.S_ISDIR(status.st_mode):
        note = {each.name: each.inode() for each in os.scandir(path)}
    else:
        note = status.st_size
        if status.st_nlink == 1:
            os.link(path, f"disk/{status.st_ino}")
    fsync(descriptor)
    os.write(log, json.dumps([status.st_ino, note]).encode() + b"\\n")
os.fsync = noting_fsync
main()
"""


@pytest.mark.parametrize(("padding", "pause_s"), [(0, 0.01), (3000, 0), (3000, 0.0001)])
def test_a_power_cut_loses_at_most_the_last_second(program, padding, pause_s):
    source = f"""
        import itertools, os, time
        with spanloom.span("outer"):
            print(os.environ["SPANLOOM_RINGS"], flush=True)
            for n in itertools.count():
                with spanloom.span("numbered", n=n, padding="x" * {padding}):
                    time.sleep({pause_s})
    """
    Path("disk").mkdir()
    command = [sys.executable, "-c", NOTES_SYNCS, "record", "-o", "run.loom", *program(source)]
    with subprocess.Popen(command, stdout=-1, text=True) as job:
        rings = job.stdout.readline().strip()
        time.sleep(random.Random(padding + pause_s).uniform(1.5, 2.5))
        cut_ns = time.monotonic_ns()
        kill_all(job)
    shutil.rmtree(rings)
    synced = dict(map(json.loads, Path("disk/log").read_text().splitlines()))
    (after := Path("after.loom")).mkdir()
    for name, inode in synced[os.stat("run.loom").st_ino].items():
        kept = Path(f"disk/{inode}").read_bytes()[: synced[inode]] if inode in synced else b""
        (after / name).write_bytes(kept)
    before = {file.name: file.read_bytes() for file in after.iterdir()}
    trace = spanloom.open(after)
    ((count, highest),) = rows(trace, NUMBERED)
    assert count == highest
    assert cut_ns - value(trace, "SELECT max(start_ns) FROM spans") < 10**9
    assert notices(trace).keys() == {"recording_cut_off", "unfinished_span"}
    assert value(trace, "SELECT arg_min(name, start_ns) FROM spans WHERE unfinished") == "outer"
    assert {file.name: file.read_bytes() for file in after.iterdir()} == before


def in_small_place(place, size, command, then="true"):
    Path(place).mkdir(exist_ok=True)
    script = f"""mount -t tmpfs -o size={size} small {place} || exit
                 {shlex.join(map(str, command))}; status=$?; {then}; exit $status"""
    return subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)


RANDOM_FLOOD = """
    import os
    print(os.environ["SPANLOOM_RINGS"])
    with spanloom.span("outer"):
        for n in range(200_000):
            with spanloom.span("numbered", n=n, noise=os.urandom(100).hex()):
                pass
    print("survived")
"""


@can_unshare
@pytest.mark.parametrize("size", ["256k", "4m", "30m"])
def test_a_full_disk_leaves_a_trace_that_opens(program, size):
    flags = ["-o", "small/run.loom", "--without", "host", "--buffer-size", "1M"]
    command = [SPANLOOM, "record", *flags, *program(RANDOM_FLOOD)]
    done = in_small_place("small", size, command, then="cp -r small/run.loom .")
    rings, last = done.stdout.split()
    assert (done.returncode, last, os.path.exists(rings)) == (1, "survived", False)
    assert "small/run.loom: No space left on device" in done.stderr.splitlines()[-1]
    trace = spanloom.open("run.loom")
    count, found = (
        value(trace, "SELECT count(*) FROM spans WHERE category = 'user'"),
        notices(trace),
    )
    assert count + found.pop("dropped_event") == 200_001
    assert (found, trace.job["exit_status"]) == ({"write_failed": 1}, 0)
    assert count > 0 or size == "256k"


@can_unshare
def test_recording_goes_on_when_the_disk_has_room_again(program):
    source = """
        import contextlib, os, time
        def work(numbers):
            for n in numbers:
                with spanloom.span("numbered", n=n, noise=os.urandom(100).hex()):
                    time.sleep(0.001)
        with contextlib.suppress(OSError), open("small/hog", "wb", buffering=0) as hog:
            while True:
                hog.write(bytes(1 << 20))
        work(range(600))
        os.remove("small/hog")
        time.sleep(2)
        work(range(600, 1500))
    """
    command = [SPANLOOM, "record", "-o", "small/run.loom", "--buffer-size", "256K"]
    in_small_place("small", "100m", [*command, *program(source)], then="cp -r small/run.loom .")
    trace = spanloom.open("run.loom")
    assert (rows(trace, NUMBERED), notices(trace)) == ([(1500, 1500)], {"write_failed": 1})


@can_unshare
@pytest.mark.parametrize(("size", "kind"), [("4k", "no_shared_memory"), ("8m", "small_buffer")])
def test_short_shared_memory_loses_nothing(program, size, kind):
    command = [SPANLOOM, "record", "-o", "run.loom", *program(RANDOM_FLOOD)]
    done = in_small_place("/dev/shm", size, command, then="ls /dev/shm")
    rings, last = done.stdout.split()
    assert (done.returncode, last, os.path.exists(rings)) == (0, "survived", False)
    trace = spanloom.open("run.loom")
    assert (rows(trace, NUMBERED), notices(trace)) == ([(200_000,) * 2], {kind: 1})


@can_unshare
def test_shared_memory_that_fills_later_costs_a_notice(program):
    source = """
        import os
        os.system("cat /dev/zero > /dev/shm/hog 2> /dev/null")
        spanloom.mark("lost")
    """
    done = in_small_place(
        "/dev/shm", "8m", [SPANLOOM, "record", "-o", "run.loom", *program(source)]
    )
    assert done.returncode == 0
    assert "/dev/shm: No space left on device" in messages(spanloom.open("run.loom"))


def test_a_trace_deleted_midway_leaves_no_shared_memory(program):
    with recording(program(WAITS_THEN_FLOODS), stdin=-1, stderr=-1) as job:
        rings = job.stdout.readline().strip()
        spanloom.open("run.loom").close()
        shutil.rmtree("run.loom")
        said, errors = job.communicate("\n\n")
    assert (said, job.returncode, os.path.exists(rings)) == ("survived\n", 1, False)
    assert "Traceback" not in errors


def test_a_stalled_recorder_loses_nothing_and_the_wait_shows(program):
    with recording(program(WAITS_THEN_FLOODS), "--buffer-size 1000000", stdin=-1) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        with pytest.raises(subprocess.TimeoutExpired):
            job.communicate("\n\n", timeout=1)
        job.send_signal(signal.SIGCONT)
        job.communicate()
    trace = spanloom.open("run.loom")
    assert rows(trace, NUMBERED) == [(300_000,) * 2]
    waits = "FROM spans WHERE name = 'waiting for the recorder' AND parent_id IS NOT NULL"
    assert value(trace, f"SELECT max(duration_ns) {waits}") > 5e8
    assert trace.notices()[0][:2] == ("buffer_wait", value(trace, f"SELECT count(*) {waits}"))


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_recording_keeps_to_its_own_folder(program, run, is_removed):
    with recording(program(WAITS_THEN_FLOODS), stdin=-1, stderr=-1) as job:
        job.stdout.readline()
        spanloom.open("run.loom").close()
        shutil.rmtree("run.loom") if is_removed else os.rename("run.loom", "moved.loom")
        run("record", "-o", "run.loom", "true")
        errors = job.communicate("\n\n")[1]
    assert spanloom.open("run.loom").job["command"] == ["true"]
    if is_removed:
        assert job.returncode == 1 and "run.loom: it was removed" in errors
    else:
        assert rows(spanloom.open("moved.loom"), NUMBERED) == [(300_000,) * 2]


def test_a_stopped_recorder_is_not_passed_off_as_current(program):
    with recording(program(WAITS_THEN_FLOODS), stdin=-1) as job:
        job.stdout.readline()
        job.send_signal(signal.SIGSTOP)
        found = notices(spanloom.open("run.loom"))
        job.send_signal(signal.SIGCONT)
        job.communicate("\n\n")
    assert "recorder_stopped" in found


def test_emptying_shared_memory_as_at_logout_loses_nothing_uncounted(program):
    with recording(program(WAITS_THEN_FLOODS), stdin=-1) as job:
        rings = job.stdout.readline().strip()
        spanloom.open("run.loom").close()
        shutil.rmtree(rings)
        time.sleep(1.5)
        job.communicate("\n\n")
    trace = spanloom.open("run.loom")
    ((count, _),) = rows(trace, NUMBERED)
    assert count + notices(trace).get("dropped_event", 0) == 300_000
