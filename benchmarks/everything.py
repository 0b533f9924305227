"""Every command, the Python API and the viewer's requests, on every shape and at three sizes."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
from exporting import clear
from measure import HERE, SPANLOOM, FailedError, Run, print_table, run
from peers import QUERY
from shapes import SHAPES
from viewing import peak_mb

SIZES_MB = 0.1, 10, 100
MOST_RATIO = 3
SCREEN_ROWS, SCREEN_PIXELS = 50, 1600
FLOWS = "SELECT name, count(*), max(to_ns - from_ns) FROM flows GROUP BY 1"
API = """import sys, spanloom
with spanloom.open(sys.argv[1]) as trace:
    trace.sql("FROM spans"), trace.sql("FROM samples")"""


def commands(path, size, folder):
    """Each starts with an empty cache."""

    def first(*command):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        return run(*command, most_output=0)

    def ours(command, *more):
        return partial(first, SPANLOOM, command, path, *more)

    def writing(command, name, *more):
        return ours(command, "-o", clear(folder / name), *more)()

    endings = ".loom", ".json", ".json.gz", ".pftrace"
    return {
        "sql": ours("sql", QUERY),
        "sql flows": ours("sql", FLOWS),
        "sql printing": ours("sql", "FROM spans", "--format", "csv"),
        "summary": ours("summary"),
        "analyze": ours("analyze"),
        "diff": ours("diff", path),
        "report": partial(writing, "report", "out.html"),
        **{f"convert {each}": partial(writing, "convert", f"out{each}") for each in endings},
        "slice": partial(writing, "slice", "out", "--max-mb", max(5, size / 4e6)),
        "Python API": partial(first, sys.executable, "-c", API, path),
    }


class Page:
    """Asks what the page would, and times it. Memory is the server's highest so far."""

    def __init__(self, server):
        self.server, self.url = psutil.Process(server.pid), urlsplit(server.stdout.readline())
        self.link = HTTPConnection(self.url.netloc)

    def close(self):
        self.link.close()

    def ask(self, question, **fields):
        self.link.request("POST", self.url.path + question, json.dumps(fields))
        answer = (reply := self.link.getresponse()).read()
        if reply.status != 200:
            raise FailedError(f"{question}: {answer[:100].decode()}")
        return answer if question == "frame" else json.loads(answer)

    def cpu_seconds(self):
        return sum(self.server.cpu_times()[:2])

    def timed(self, work):
        began, used = time.perf_counter(), self.cpu_seconds()
        work()
        seconds = time.perf_counter() - began
        return Run(seconds, peak_mb(self.server), "", self.cpu_seconds() - used)


def requests(page):
    """Draws the first frame. Returns the other requests, in the order of a visit."""
    outline = page.ask("outline", known=0)
    start, end, tracks = int(outline["start"]), int(outline["end"]), outline["tracks"]
    rows = [{"tracks": [t["id"]], "depth": depth} for t in tracks for depth in range(t["depths"])]
    rows += [{"series": each["series"]} for track in tracks for each in track["counters"]]
    view = {"start": start, "duration": max(1, end - start), "width": SCREEN_PIXELS}
    frame = partial(page.ask, "frame", label_pixels=30, rows=rows[:SCREEN_ROWS], **view)
    frame()

    def zoom():
        for step in range(20):
            frame(start=(start + end) // 2, duration=max(1, (end - start) >> step))

    def select():
        if rows and "series" in rows[0]:
            page.ask("sample", series=rows[0]["series"], time=(start + end) // 2)
        elif rows:
            page.ask("pick", row=rows[0], pixel=SCREEN_PIXELS // 2, reach=64, **view)
        if found := page.ask("details", id="s20"):
            began, track = int(found["event"]["start"]), found["event"]["track"]
            page.ask("flows", track=track, start=began, end=began + int(found["event"]["duration"]))

    def search():
        frame(find="a")
        nearby = [{"tracks": [track["id"]]} for track in tracks[: 2 * SCREEN_ROWS]]
        for question in ("search", "count", "sightings"):
            page.ask(question, find="o", time=start, place=0, rows=nearby, **view)

    ids = [track["id"] for track in tracks]
    return {
        "view: 20 zooms": zoom,
        "view: select": select,
        "view: search": search,
        "view: totals": partial(page.ask, "totals", start=start, end=end, tracks=ids),
        "view: steps": partial(page.ask, "steps"),
        "view: summary": partial(page.ask, "summary"),
        "view: sql": partial(page.ask, "sql", query=QUERY),
    }


def viewed(path, folder):
    shutil.rmtree(folder / "cache", ignore_errors=True)
    began, command = time.perf_counter(), [SPANLOOM, "view", path, "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as server, closing(Page(server)) as page:
        try:
            later = requests(page)
            shown = Run(time.perf_counter() - began, peak_mb(server), "", page.cpu_seconds())
            return {"view": shown} | {name: page.timed(work) for name, work in later.items()}
        finally:
            server.terminate()


def measured(path, size, folder, jobs):
    """One run of each job, by name."""
    found = {}
    for name, command in commands(path, size, folder).items():
        if not jobs or name in jobs:
            found[name] = command()
    return found | (viewed(path, folder) if not jobs or "view" in jobs else {})


def table(paths, rounds, folder, sizes=SIZES_MB, shapes=tuple(SHAPES), jobs=(), cpu=False):
    shapes, runs, lengths = list(dict.fromkeys(["pytorch", *shapes])), {}, {}
    for size in sizes:
        files = {shape: folder / f"{shape}.json{'.gz' * (shape == 'gzip')}" for shape in shapes}
        for shape, path in files.items():
            made = run(sys.executable, HERE / "shapes.py", shape, paths[0], int(size * 1e6), path)
            lengths[shape, size] = int(made.output)
        for _ in range(rounds):
            for shape, path in files.items():
                for job, done in measured(path, size * 1e6, folder, jobs).items():
                    done = done._replace(seconds=max(done.cpu_seconds, 0.01)) if cpu else done
                    runs.setdefault((job, shape, size), []).append(done)
    report({key: statistics.median_low(each) for key, each in runs.items()}, lengths)


def report(runs, lengths):
    jobs, shapes, sizes = (list(dict.fromkeys(each)) for each in zip(*runs, strict=True))
    usual, largest = sizes[-2:] if len(sizes) > 1 else sizes * 2

    def per_byte(job, shape, size):
        return runs[job, shape, size].seconds / lengths[shape, size]

    def ratio(job, shape, size=largest):
        times = per_byte(job, shape, size) / per_byte(job, "pytorch", size)
        return f"**{times:.1f}**" if times > MOST_RATIO else f"{times:.1f}"

    def growth(job, shape):
        times = runs[job, shape, largest].seconds / runs[job, shape, usual].seconds
        is_over = per_byte(job, shape, largest) > per_byte(job, shape, usual)
        return f"**{times:.1f}**" if is_over else f"{times:.1f}"

    def cell(job, shape, size):
        done = runs[job, shape, size]
        return f"{done.seconds:.3f} s, {ratio(job, shape, size)}x, {done.peak_mb:,.0f} MB"

    print_table(
        "Seconds, time per byte against the PyTorch trace, and peak memory",
        ["", "shape", *(f"{size:g} MB" for size in sizes), "growth"],
        [
            [job, shape, *(cell(job, shape, size) for size in sizes), growth(job, shape)]
            for job in jobs
            for shape in shapes
        ],
    )
    print_table(
        f"Time per byte against the PyTorch trace, at {largest:g} MB",
        ["", "pytorch, s", *shapes[1:], "most MB", "most growth"],
        [
            [
                job,
                f"{runs[job, 'pytorch', largest].seconds:.2f}",
                *(ratio(job, shape) for shape in shapes[1:]),
                f"{max(runs[job, shape, largest].peak_mb for shape in shapes):,.0f}",
                max((growth(job, shape) for shape in shapes), key=lambda x: float(x.strip("*"))),
            ]
            for job in jobs
        ],
    )


def add_options(parser):
    group = parser.add_argument_group("for --only everything")
    group.add_argument("--sizes", nargs="+", type=float, default=SIZES_MB, metavar="MB")
    group.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    group.add_argument("--jobs", nargs="+", choices=[*commands(None, 0, None), "view"], default=())
    group.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")


def chosen(options):
    return {name: getattr(options, name) for name in ("sizes", "shapes", "jobs", "cpu")}


JOBS = {"everything": table}
