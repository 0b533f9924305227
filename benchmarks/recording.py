"""What recording costs, and what is left after a kill."""

import json
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from measure import HERE, SPANLOOM, alternate, print_table, run

WARM_UP_S, WATCHED_S = 7, 6
PYTHON = sys.executable
FLOOD = """
import sys
import time
from pathlib import Path
from spanloom import span
def flood(count):
    for _ in range(count):
        with span("name"):
            pass
flood(int(sys.argv[1]))
"""
CALLS = """
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
fibonacci(30)
"""
CALL_COUNT = 2_692_537
KILLED = """
import os, sys, time
{setup}
for number in range(2550):
    with {span}("work"):
        time.sleep(0.0005)
    {after}
os.kill(os.getpid(), int(sys.argv[1]))
"""
PROFILER = "import torch.profiler as p\nwriter = p.tensorboard_trace_handler('.')\n"


def recorded(folder, *arguments):
    shutil.rmtree(folder / "run.loom", ignore_errors=True)
    return run(SPANLOOM, "record", "-o", folder / "run.loom", *arguments)


def count(trace, condition):
    query = f"SELECT count(duration_ns) AS n FROM spans WHERE {condition}"
    return json.loads(run(SPANLOOM, "sql", trace, query, "--format", "json").output)[0]["n"]


def flood(folder, rounds):
    rows, trace = [], folder / "run.loom"
    for spans in (5_000_000, 50_000_000):
        job = {"": lambda spans=spans: recorded(folder, PYTHON, "-c", FLOOD, spans)}
        result = alternate(job, min(rounds, 3))[""]
        size = sum(file.stat().st_size for file in trace.iterdir())
        lost = spans - count(trace, "name = 'name'")
        rate = spans / result.seconds / 1e6
        figures = (
            f"{result.seconds:.1f}",
            f"{rate:.1f}",
            f"{result.peak_mb:.0f}",
            f"{size / spans:.1f}",
        )
        rows.append([f"{spans:,}", str(lost), *figures])
    print_table(
        "A tight loop", ["spans", "lost", "seconds", "M/s", "peak MB", "bytes a span"], rows
    )


def calls(folder, rounds):
    (script := folder / "calls.py").write_text(CALLS)
    viztracer = "-m", "viztracer", "--tracer_entries", 3_000_000, "-o", folder / "calls.json"
    jobs = {
        "plain": lambda: run(PYTHON, script),
        "spanloom --item python": lambda: recorded(folder, "--item", "python", PYTHON, script),
        "VizTracer": lambda: run(PYTHON, *viztracer, script),
    }
    results = alternate(jobs, rounds)
    assert count(folder / "run.loom", "name = 'fibonacci'") == CALL_COUNT
    added = {name: result.seconds - results["plain"].seconds for name, result in results.items()}
    rows = [
        [
            name,
            f"{each.seconds:.2f}",
            f"{added[name] / added['VizTracer']:.2f}",
            f"{each.peak_mb:.0f}",
        ]
        for name, each in results.items()
    ]
    print_table(f"{CALL_COUNT:,} calls", ["", "seconds", "added, x VizTracer's", "peak MB"], rows)


def training(folder, rounds):
    rows = []
    for steps, repeats in ((100, rounds), (1000, 1)):
        train = PYTHON, HERE / "workload.py", steps
        jobs = {
            "plain": lambda train=train: run(*train),
            "--item torch": lambda train=train: recorded(folder, "--item", "torch", *train),
            "torch.profiler and export": lambda train=train: run(*train, folder / "train.json"),
        }
        results = alternate(jobs, repeats)
        assert (
            count(
                folder / "run.loom", "name LIKE 'Optimizer.step#%' AND category = 'user_annotation'"
            )
            == steps
        )
        peer = results["torch.profiler and export"]
        for name, each in results.items():
            loop_s = float(each.output)
            figures = each.seconds, each.seconds / peer.seconds, loop_s, loop_s / float(peer.output)
            rows.append([name, str(steps), *(f"{n:.2f}" for n in figures), f"{each.peak_mb:,.0f}"])
    header = [
        "",
        "steps",
        "seconds",
        "x torch.profiler",
        "loop seconds",
        "x torch.profiler",
        "peak MB",
    ]
    print_table("A training loop", header, rows)


def default_items(folder, rounds):
    """A cost under 1% drowns in the noise between runs, so read the scheduler's accounts too."""
    train, trace = [PYTHON, HERE / "workload.py", "3000"], folder / "run.loom"
    used, waited, slowdowns = [], [], []
    for _ in range(rounds):
        shutil.rmtree(trace, ignore_errors=True)
        _, plain_wait, plain_s = _watched(train)
        cpu, wait, seconds = _watched([SPANLOOM, "record", "-o", trace, *train])
        used.append(cpu)
        waited.append(wait - plain_wait)
        slowdowns.append(seconds / plain_s - 1)
    measures = {
        "the recorder's and backends' CPU, of one core": used,
        "more time that the loop's threads wait for a core": waited,
        "the loop's slowdown": slowdowns,
    }
    rows = [
        [
            name,
            f"{statistics.mean(each):.2%}",
            f"{statistics.pstdev(each) / max(1, rounds - 1) ** 0.5:.2%}",
        ]
        for name, each in measures.items()
    ]
    print_table("The default items, beside a training loop", ["", "mean", "standard error"], rows)


def _watched(command):
    """Amid the loop, our share of a core and the share that it waits; and the loop's seconds."""
    with subprocess.Popen(command, stdout=-1, stderr=subprocess.DEVNULL) as job:
        time.sleep(WARM_UP_S)
        *ours, program = psutil.Process(job.pid), *psutil.Process(job.pid).children()
        before = _scheduled(ours, 0), _scheduled([program], 1)
        time.sleep(WATCHED_S)
        used_s, waited_s = _scheduled(ours, 0) - before[0], _scheduled([program], 1) - before[1]
        return used_s / WATCHED_S, waited_s / WATCHED_S, float(job.stdout.read())


def _scheduled(processes, field):
    """Seconds on a core (field 0) or waiting for one (1), to the nanosecond, unlike psutil's."""
    files = [
        f"/proc/{each.pid}/task/{thread.id}/schedstat"
        for each in processes
        for thread in each.threads()
    ]
    return sum(int(Path(file).read_text().split()[field]) for file in files) / 1e9


def killed(folder, rounds):
    scheduled = "schedule=p.schedule(wait=0, warmup=0, active=1000), on_trace_ready=writer"
    spans = "import spanloom", "spanloom.span", ""
    tools = {
        "spanloom record": ([SPANLOOM, "record", "-o", "run.loom", PYTHON], spans),
        "spanloom.record()": (
            [PYTHON],
            ("import spanloom\nheld = spanloom.record('run.loom')\nheld.__enter__()", *spans[1:]),
        ),
        "the viztracer command": (
            [PYTHON, "-m", "viztracer"],
            ("from viztracer import get_tracer", "get_tracer().log_event", ""),
        ),
        "VizTracer()": (
            [PYTHON],
            (
                "import viztracer\ntracer = viztracer.VizTracer().__enter__()",
                "tracer.log_event",
                "",
            ),
        ),
        "torch.profiler": (
            [PYTHON],
            (
                PROFILER + "held = p.profile(on_trace_ready=writer).__enter__()",
                "p.record_function",
                "",
            ),
        ),
        "torch.profiler, saving every 1,000": (
            [PYTHON],
            (
                PROFILER + f"held = p.profile({scheduled}).__enter__()",
                "p.record_function",
                "held.step()",
            ),
        ),
    }
    rows = []
    for name, (launcher, (setup, span, after)) in tools.items():
        rows.append([name])
        for number in (signal.SIGKILL, signal.SIGTERM):
            shutil.rmtree(place := folder / "killed", ignore_errors=True)
            place.mkdir()
            (place / "program.py").write_text(KILLED.format(setup=setup, span=span, after=after))
            subprocess.run([*launcher, "program.py", str(number)], cwd=place, capture_output=True)
            traces = [*place.glob("*.json"), *place.glob("*.loom")]
            found = sum(count(trace, "name = 'work' OR name LIKE 'work (%'") for trace in traces)
            rows[-1].append(f"{found:,}" if traces else "0, no file")
    print_table("Spans left of 2,550", ["", "after SIGKILL", "after SIGTERM"], rows)


JOBS = {
    "flood": flood,
    "calls": calls,
    "training": training,
    "default": default_items,
    "killed": killed,
}
