"""Time whole processes, in turns, and print tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
SPANLOOM = Path(sys.executable).with_name("spanloom")
SLOW_S = 30  # a tool that takes longer is run once


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float = 0


class FailedError(Exception):
    pass


def run(*command, most_output=None):
    """A child's peak memory is at least ours, so large output is best left unread."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise FailedError(("killed\n" + errors.read()).strip().splitlines()[-1][:100])
        return Run(
            seconds,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
            output.read(most_output),
            usage.ru_utime + usage.ru_stime,
        )


def alternate(jobs, rounds):
    """Each job's median run, or its failure. Rounds alternate, so all meet the same machine."""
    runs, failures = {name: [] for name in jobs}, {}
    for _ in range(rounds):
        for name, job in jobs.items():
            if name not in failures and not any(each.seconds > SLOW_S for each in runs[name]):
                try:
                    runs[name].append(job())
                except FailedError as error:
                    failures[name] = error
    return {name: failures.get(name) or statistics.median_low(runs[name]) for name in jobs}


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |", flush=True)
