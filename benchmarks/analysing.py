"""The analyses: beside HolisticTraceAnalysis, at ten times the size, and over many ranks."""

import json
import shutil
import sys
from functools import partial

from measure import SPANLOOM, alternate, print_table, run

RANKS, SLOWED = (8, 16, 32, 64), 5
HTA = """import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir="/")
print(analysis.get_temporal_breakdown(visualize=False).to_json(orient="records"))"""


def first(folder, *arguments):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    return run(SPANLOOM, *arguments)


def cells(result, base, digits=1):
    if isinstance(result, Exception):
        return ["", "", f"failed: {result}"]
    return [
        f"{result.seconds:.2f}",
        f"{result.seconds / base.seconds:.{digits}f}",
        f"{result.peak_mb:,.0f}",
    ]


def breakdown(paths, rounds, folder):
    asked = ("analyze", paths[0], "--only", "breakdown", "--format", "json")
    ours, theirs = alternate(
        {
            "ours": partial(first, folder, *asked),
            "theirs": partial(run, sys.executable, "-c", HTA, paths[0].absolute()),
        },
        rounds,
    ).values()
    # It rounds each kernel to microseconds and drops the last step, so the answers only come close.
    computed = (
        json.loads(ours.output)["breakdown"][0]["compute_ns"] / 1e9,
        json.loads(theirs.output.splitlines()[-1])[0]["compute_time(us)"] / 1e6,
    )
    names = ("spanloom", "HolisticTraceAnalysis")
    rows = [
        [name, *cells(result, ours), f"{seconds:.2f}"]
        for name, result, seconds in zip(names, (ours, theirs), computed, strict=True)
    ]
    print_table("Load and time breakdown", ["", "seconds", "ratio", "peak MB", "compute, s"], rows)


def analyses(paths, rounds, folder):
    commands = {
        "analyze": lambda path: ("analyze", path, "--format", "json"),
        "summary": lambda path: ("summary", path),
        "report": lambda path: ("report", path, "-o", folder / "report.html"),
        "diff": lambda path: ("diff", path, path),
    }
    jobs = {
        (name, path): partial(first, folder, *command(path))
        for name, command in commands.items()
        for path in paths
    }
    results = alternate(jobs, rounds)
    rows = [
        [name, f"{path.stat().st_size / 1e6:,.0f}", *cells(result, results[name, paths[0]])]
        for (name, path), result in results.items()
    ]
    print_table("With an empty cache", ["command", "MB", "seconds", "ratio", "peak MB"], rows)


def write_ranks(seed, folder):
    """Copies of one rank. All but one reach each collective early, and wait for that one."""
    document = json.loads(seed.read_bytes()) | {
        "distributedInfo": {"rank": "RANK"},
        "host_name": "HOST",
    }
    kernels = [each for each in document["traceEvents"] if each.get("cat") == "kernel"]
    collectives = [each for each in kernels if each["name"].startswith("nccl")]
    times = [each["ts"] for each in kernels]
    wait_us = round((max(times) - min(times)) / 10 / len(collectives))
    slowed = json.dumps(document, indent=1)
    for each in collectives:
        each["ts"], each["dur"] = each["ts"] - wait_us, each["dur"] + wait_us
    waiting = json.dumps(document, indent=1)
    for count in RANKS:
        (folder / str(count)).mkdir()
    for rank in range(RANKS[-1]):
        text = (slowed if rank == SLOWED else waiting).replace('"RANK"', str(rank))
        (path := folder / f"{rank}.json").write_text(text.replace('"HOST"', f'"node{rank // 4}"'))
        for count in (count for count in RANKS if rank < count):
            (folder / str(count) / path.name).symlink_to(path)
    return path.stat().st_size


def ranks(paths, rounds, folder):
    size = write_ranks(paths[0], folder)
    results = alternate(
        {n: partial(first, folder, "analyze", folder / str(n), "--format", "json") for n in RANKS},
        rounds,
    )
    rows = []
    for count, result in results.items():
        found = json.loads(result.output)["findings"]
        named = [str(row["rank"]) for row in found if row["kind"] == "straggler"]
        rows.append([str(count), *cells(result, results[RANKS[0]]), "".join(named) or "none"])
    title = f"Ranks of {size / 1e6:.0f} MB, of which {SLOWED} is slowed"
    print_table(title, ["ranks", "seconds", "ratio", "peak MB", "straggler"], rows)


JOBS = {"breakdown": breakdown, "analyses": analyses, "ranks": ranks}
