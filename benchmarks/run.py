"""Run spanloom and its peers side by side, check that they agree, and print the ratios."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from peers import QUERY

HERE = Path(__file__).parent
SPANLOOM = Path(sys.executable).with_name("spanloom")
PEERS = {
    "duckdb": "DuckDB",
    "orjson": "orjson",
    "perfetto": "Perfetto trace processor",
    "hta": "HolisticTraceAnalysis",
}
SLOW_S = 30  # a tool that takes longer is run once
FIRST_OPEN = "spanloom sql, first open"


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


class FailedError(Exception):
    pass


def run(*command):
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
            output.read(),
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


def verdict(output, expected):
    """Tools round parts of a nanosecond differently, so totals agree to one in a million."""
    answer = json.loads(output.splitlines()[-1])
    found = dict(answer["top"])
    # Compared by rank too, because names that tie for the last place can differ.
    pairs = [
        *zip(found.values(), expected.values(), strict=False),
        *((found[name], expected[name]) for name in found.keys() & expected.keys()),
    ]
    if len(found) == len(expected) and all(math.isclose(a, b, rel_tol=1e-6) for a, b in pairs):
        return "same"
    return f"differs: {answer['excuse']}" if answer["excuse"] else "WRONG"


def opening(path, peers, rounds, cache):
    def first(*command):
        shutil.rmtree(cache, ignore_errors=True)
        return run(*command)

    sql = (SPANLOOM, "sql", path, QUERY, "--format", "json")
    script = (sys.executable, HERE / "peers.py")
    jobs = {
        "spanloom.open in Python, first open": lambda: first(*script, "spanloom", path),
        "spanloom summary, first": lambda: first(SPANLOOM, "summary", path),
        "spanloom summary, again": lambda: run(SPANLOOM, "summary", path),
        FIRST_OPEN: lambda: first(*sql),
        "spanloom sql, again": lambda: run(*sql),
        "importing duckdb and click": lambda: run(sys.executable, "-c", "import duckdb, click"),
    } | {PEERS[peer]: lambda peer=peer: run(*script, peer, path) for peer in peers}
    results = alternate(jobs, rounds)
    if isinstance(ours := results[FIRST_OPEN], FailedError):
        sys.exit(str(ours))
    expected = {row["name"]: row["total_ns"] for row in json.loads(ours.output)}
    rows = []
    for name in (FIRST_OPEN, *(name for name in jobs if name != FIRST_OPEN)):
        if isinstance(result := results[name], FailedError):
            rows.append([name, "", "", "", f"failed: {result}"])
            continue
        answer = verdict(result.output, expected) if '"excuse"' in result.output else ""
        ratio = f"{result.seconds / ours.seconds:.2f}"
        rows.append([name, f"{result.seconds:.2f}", ratio, f"{result.peak_mb:,.0f}", answer])
    size, stored = path.stat().st_size, sum(file.stat().st_size for file in cache.glob("*/*"))
    title = f"{path.name}: {size / 1e6:,.0f} MB, stored in 1/{size / stored:.0f} of that"
    print_table(title, ["total time by name", "seconds", "x first open", "peak MB", "answer"], rows)
    return all(row[-1] != "WRONG" for row in rows)


def spans(folder):
    idle, recording = (
        json.loads(run(sys.executable, HERE / "spans.py", *out).output.splitlines()[-1])
        for out in ([], [folder / "spans.loom"])
    )

    def cells(costs, name):
        if name not in costs:
            return ["", ""]
        return [f"{costs[name]:,.0f}", f"{costs[name] / costs['spanloom']:.1f}"]

    rows = [[name, *cells(idle, name), *cells(recording, name)] for name in idle]
    print_table(
        "One span", ["`with ...:`", "ns, idle", "x spanloom", "ns, recording", "x spanloom"], rows
    )


def start_up():
    jobs = {
        "python -c pass": lambda: run(sys.executable, "-c", "pass"),
        "import spanloom": lambda: run(sys.executable, "-c", "import spanloom"),
        "spanloom --help": lambda: run(SPANLOOM, "--help"),
    }
    results = alternate(jobs, 31)
    base = results["python -c pass"].seconds
    rows = [
        [name, f"{each.seconds * 1e3:.0f}", f"{each.seconds / base:.2f}"]
        for name, each in results.items()
    ]
    print_table("Start-up", ["process", "ms", "x python -c pass"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="default: record one with PyTorch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--only", choices=["open", "spans", "start-up"])
    options = parser.parse_args()
    all_agree = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["SPANLOOM_CACHE_DIR"] = str(cache := folder / "cache")
        if options.only in (None, "open"):
            if not options.traces:
                options.traces = [folder / "transformer.json"]
                run(sys.executable, HERE / "workload.py", options.traces[0], 60)
            for path in options.traces:
                all_agree &= opening(path, options.peers, options.rounds, cache)
        if options.only in (None, "spans"):
            spans(folder)
        if options.only in (None, "start-up"):
            start_up()
    sys.exit(None if all_agree else "the tools disagree")


if __name__ == "__main__":
    main()
