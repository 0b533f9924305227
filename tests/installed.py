"""Check an installed spanloom from outside the checkout: it records, opens and views.

    python tests/installed.py [PYTHON]...

Each PYTHON has no spanloom, and is tried as a recorded program's. Only the standard library is
needed. Where there is no recording, as on macOS, the rest is checked.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SPANLOOM = Path(sys.executable).with_name("spanloom")
STEPS = 4


def run(*arguments, status=0):
    done = subprocess.run([SPANLOOM, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def count(trace, rows):
    query = f"SELECT count(*) AS n FROM {rows}"
    return json.loads(run("sql", trace, query, "--format", "json").stdout)[0]["n"]


def write_trace(path, rank):
    """Each step loads for 600 us, and then launches a kernel of 300 us."""
    events = [
        {"ph": "X", "name": name, "cat": category, "ts": 1000 * step + start, "dur": length}
        | {"pid": int(category == "kernel"), "tid": 0, "args": {"correlation": step + 1}}
        for step in range(STEPS)
        for name, category, start, length in (
            (f"ProfilerStep#{step}", "user_annotation", 1, 990),
            ("enumerate(DataLoader)", "user_annotation", 2, 600),
            ("cudaLaunchKernel", "cuda_runtime", 610, 5),
            ("gemm", "kernel", 620, 300),
        )
    ]
    document = {"traceEvents": events, "distributedInfo": {"rank": rank}}
    path.write_bytes(gzip.compress(json.dumps(document).encode()))


def check_viewing(trace, span_count):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [SPANLOOM, "view", trace, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()

            def ask(question, **fields):
                return opener.open(url + question, json.dumps(fields).encode()).read()

            for file in (ROOT / "src/spanloom/viewer/page").glob("*.js"):
                assert opener.open(url + file.name).read()
            assert b"<html" in opener.open(url).read()
            assert json.loads(ask("outline", known=0))["tracks"]
            details = json.loads(ask("details", id="s0"))
            first = details["event"]
            view = {"start": first["start"], "duration": 10**6, "width": 100, "label_pixels": 1}
            row = {"tracks": [first["track"]], "depth": first["depth"]}
            assert details["name"].encode() in ask("frame", rows=[row], **view)
            assert json.loads(ask("summary"))["sections"]
            answer = json.loads(ask("sql", query="SELECT count(*) FROM spans"))
            assert answer["rows"] == [[str(span_count)]]
        finally:
            server.terminate()


def check_reading():
    Path("ranks").mkdir()
    for rank in (0, 1):
        write_trace(Path(f"ranks/{rank}.json.gz"), rank)
    assert "waits for the data loader" in run("analyze", "ranks").stdout
    run("diff", "ranks/0.json.gz", "ranks/1.json.gz", "--fail-over", "1%")
    run("report", "ranks", "-o", "report.html")
    run("slice", "ranks/0.json.gz", "-o", "slices", "--by", "step")
    run("convert", "slices", "-o", "a.pftrace")
    run("convert", "a.pftrace", "-o", "b.json")
    run("convert", "b.json", "-o", "c.loom")
    assert "gemm" in run("summary", "c.loom").stdout
    check_viewing("c.loom", 4 * STEPS)
    crashed = shutil.copytree(ROOT / "tests/data/version-2-cut-off.loom", "crashed.loom")
    assert count(crashed, "spans") and count(crashed, "notices WHERE kind = 'recording_cut_off'")


def check_recording():
    run("record", "-o", "run.loom", "--", sys.executable, ROOT / "examples/pipeline.py")
    assert "make batch" in run("summary", "run.loom").stdout
    check_viewing("run.loom", count("run.loom", "spans"))


def check_other_environment(python):
    """The recorder lends its spanloom to a Python of its own version. Others get a notice."""
    source = "import sys, time; (lambda: time.sleep(0.2))(); print(*sys.version_info[:2], sep='.')"
    trace = Path(tempfile.mkdtemp(dir="."), "other.loom")
    done = run("record", "-o", trace, "--item", "python", "--", python, "-c", source)
    version = done.stdout.strip()
    assert count(trace, "samples WHERE name = 'job memory'")
    if version == "{}.{}".format(*sys.version_info):
        assert count(trace, "spans WHERE name = '__main__.<lambda>'") == 1
    else:
        assert count(trace, f"notices WHERE message LIKE '%Python {version} could not load%'") == 1


def main(*others):
    import spanloom

    assert not Path(spanloom.__file__).is_relative_to(ROOT / "src"), "this is the checkout's"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["SPANLOOM_CACHE_DIR"] = os.path.join(folder, "cache")
        check_reading()
        if sys.platform == "linux":
            check_recording()
            for python in others:
                check_other_environment(python)
        else:
            assert "recording needs Linux" in run("record", "true", status=1).stderr


if __name__ == "__main__":
    main(*sys.argv[1:])
