"""Kill recordings at random moments, and check what is left: `kills.py ROUNDS [SEED]`."""

import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from support import SPANLOOM, kill_at_once, notices, rows, wait_for

import spanloom

VICTIMS = ("program", "recorder", "both", "everything")
# Each thread notes how many spans it has finished, in a file that outlives it.
PROGRAM = """
import contextlib, itertools, mmap, os, sys, threading, spanloom
with open("finished", "r+b") as file:
    finished = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
def work(thread):
    with spanloom.span("outer"):
        for number in itertools.count():
            if finished[4]:
                return
            with spanloom.span("numbered", thread=thread, number=number):
                pass
            finished[thread] = number + 1
recording = spanloom.record("run.loom", buffer_size=sys.argv[-1])
with recording if sys.argv[1:] else contextlib.nullcontext():
    print(os.getpid(), os.environ["SPANLOOM_RINGS"], flush=True)
    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def kill_all(job, spare=lambda process: False):
    """Everything of the recording's at one instant, as when its container is killed."""
    first = psutil.Process(job.pid)
    doomed = [each for each in (first, *first.children(recursive=True)) if not spare(each)]
    kill_at_once(doomed)
    wait_for(lambda: all(map(has_ended, doomed)))


def recorder_of(folder):
    """The helper that a program started in `folder`. It is not that program's child."""
    found = psutil.process_iter(["cmdline", "cwd", "create_time"])
    helpers = [
        each
        for each in found
        if each.info["cwd"] == str(folder) and "record" in (each.info["cmdline"] or ())
    ]
    return next(each for each in helpers if each.parent() not in helpers)


def kill_once(folder, victim, is_inside, source):
    """Returns how many finished spans were checked."""
    (finished := folder / "finished").write_bytes(bytes(40))
    size = source.choice(["64K", "1M", "16M"])
    command = [sys.executable, "-c", PROGRAM, size]
    if not is_inside:
        command = [SPANLOOM, "record", "-o", "run.loom", "--buffer-size", size, *command[:-1]]
    with subprocess.Popen(command, cwd=folder, stdout=-1, stderr=-1, text=True) as job:
        pid, rings = job.stdout.readline().split()
        first, program = psutil.Process(job.pid), psutil.Process(int(pid))
        family = [first, *first.children(recursive=True)]
        recorder = recorder_of(folder) if is_inside else first
        family += [recorder, *recorder.children(recursive=True)] if is_inside else []
        chosen = {"program": [program], "recorder": [recorder], "both": [recorder, program]}
        time.sleep(source.uniform(0, 1.2))
        for process in family if victim == "everything" else ():
            process.suspend()  # or the standby could start before its turn
        for process in chosen.get(victim, family):
            process.kill()
        if victim == "recorder":
            time.sleep(source.uniform(0, 0.6))
            with finished.open("r+b") as file:
                os.pwrite(file.fileno(), b"\1", 32)
        wait_for(lambda: has_ended(program))
        trace = spanloom.open(folder / "run.loom")
        assert "Traceback" not in job.communicate()[1]
    counts = struct.unpack_from("4q", finished.read_bytes())
    query = """SELECT args ->> 'thread', count(*), count(DISTINCT args),
                      max((args ->> 'number')::INT) + 1
               FROM spans WHERE name = 'numbered' AND NOT unfinished GROUP BY 1"""
    found = {int(thread): figures for thread, *figures in rows(trace, query)}
    for thread, count in enumerate(counts):
        stored, distinct, highest = found.get(thread, (0, 0, 0))
        assert stored == distinct == highest and stored - count in (0, 1), (counts, found)
    outer = rows(trace, "SELECT unfinished FROM spans WHERE name = 'outer'")
    assert sum(map(bool, counts)) <= len(outer) <= 4
    assert set(outer) <= {(victim != "recorder",)}
    assert notices(trace).keys() <= {"unfinished_span", "recorder_died", "item_failed"}
    wait_for(lambda: not os.path.exists(rings) and all(map(has_ended, family)))
    assert not [*(folder / "run.loom").glob("journal-*")]
    trace.close()
    return sum(counts)


if __name__ == "__main__":
    source, totals = random.Random(int(sys.argv[2]) if sys.argv[2:] else 0), Counter()
    for number in range(int(sys.argv[1])):
        with tempfile.TemporaryDirectory() as name:
            os.environ["SPANLOOM_CACHE_DIR"] = f"{name}/cache"
            victim = VICTIMS[number % 4]
            totals[victim] += kill_once(Path(name), victim, number // 4 % 2, source)
    print(f"{sys.argv[1]} kills lost and doubled none of these finished spans: {dict(totals)}")
