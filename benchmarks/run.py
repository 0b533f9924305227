"""Run spanloom and its peers side by side, check that they agree, and print the ratios."""

import argparse
import json
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

import aie
import analysing
import armnn
import endurance
import everything
import exporting
import recording
import remote
import viewing
import xrt
from measure import HERE, SPANLOOM, FailedError, alternate, print_table, run
from peers import QUERY

PEERS = {
    "duckdb": "DuckDB",
    "orjson": "orjson",
    "perfetto": "Perfetto trace processor",
    "hta": "HolisticTraceAnalysis",
}
ON_REQUEST = analysing.JOBS | exporting.JOBS | everything.JOBS  # long, or for particular traces
RECORDED = recording.JOBS | remote.JOBS | armnn.JOBS | xrt.JOBS | aie.JOBS
FIRST_OPEN = "spanloom sql, first open"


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
    parser.add_argument("--rounds", type=int, help="default: 5, or 1 for everything")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--only",
        choices=[
            "open",
            "spans",
            "start-up",
            "view",
            "pan",
            *ON_REQUEST,
            *RECORDED,
            *endurance.JOBS,
        ],
    )
    everything.add_options(parser)
    options = parser.parse_args()
    options.rounds = options.rounds or (1 if options.only in everything.JOBS else 5)
    more = everything.chosen(options) if options.only in everything.JOBS else {}
    all_agree = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["SPANLOOM_CACHE_DIR"] = str(cache := folder / "cache")
        if options.only in (None, "open", "view", "pan", *ON_REQUEST) and not options.traces:
            options.traces = [folder / "transformer.json"]
            run(sys.executable, HERE / "workload.py", 60, options.traces[0], "--shapes")
        if options.only in (None, "view"):
            viewing.first_paint(options.traces, "perfetto" in options.peers, options.rounds, cache)
        if options.only in (None, "pan"):
            viewing.panning(options.traces[0], folder)
        if options.only in (None, "open"):
            for path in options.traces:
                all_agree &= opening(path, options.peers, options.rounds, cache)
        for name, job in ON_REQUEST.items():
            if options.only == name:
                job(options.traces, options.rounds, folder, **more)
        if options.only in (None, "spans"):
            spans(folder)
        if options.only in (None, "start-up"):
            start_up()
        for name, job in (RECORDED | endurance.JOBS).items():
            if options.only == name or (not options.only and name in RECORDED):
                job(folder, options.rounds)
    sys.exit(None if all_agree else "the tools disagree")


if __name__ == "__main__":
    main()
