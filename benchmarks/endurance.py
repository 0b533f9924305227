"""A long recording, and the memory of all its processes as it goes."""

import json
import os
import subprocess
import sys
import time

import psutil
from measure import SPANLOOM, print_table, run

RATE = 20_000  # spans a second, each with an argument, and one in 20 with a name of its own
PROGRAM = f"""
import sys, time, spanloom
began = time.monotonic()
for n in range(int(sys.argv[1]) * {RATE}):
    with spanloom.span("work" if n % 20 else f"work {{n}}", n=n):
        if n % 1000 == 0:
            spanloom.counter("done", n)
            time.sleep(max(0, began + n / {RATE} - time.monotonic()))
"""


def endure(folder, rounds):
    seconds, rows = int(os.environ.get("SPANLOOM_SECONDS", 1800)), []
    command = [SPANLOOM, "record", "-o", folder / "long.loom", sys.executable, "-c", PROGRAM]
    with subprocess.Popen([*command, str(seconds)]) as recorder:
        for part in range(1, 7):
            peak, process = 0, psutil.Process(recorder.pid)
            for _ in range(seconds // 6 - 2):
                time.sleep(1)
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in processes))
            rows.append([f"{part * seconds / 360:.0f}", f"{peak / 1e6:.0f}"])
    query = "SELECT count(*) AS n FROM spans WHERE category = 'user'", "--format", "json"
    count = json.loads(run(SPANLOOM, "sql", folder / "long.loom", *query).output)[0]["n"]
    assert count == seconds * RATE
    print_table(f"Recording {count:,} spans", ["up to minute", "peak MB, all processes"], rows)


JOBS = {"endurance": endure}
