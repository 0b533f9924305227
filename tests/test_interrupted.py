"""Every command that writes, killed midway or on a full disk. Recording is in test_crashes.py."""

import os
import random
import subprocess
import time
from glob import glob

import pytest
from aie_stream import frame, header, packets, start, written
from support import SPANLOOM, as_bytes, can_unshare, span
from test_crashes import in_small_place

COMMANDS = {
    "loom": "convert {trace} -o out/t.loom",
    "part": "convert {trace} --to 9s -o out/t.loom",
    "json": "convert {trace} -o out/t.json",
    "gzip": "convert {trace} -o out/t.json.gz",
    "pftrace": "convert {trace} -o out/t.pftrace",
    "slice": "slice {trace} --max-mb 0.5 -o out/slices",
    "report": "report {trace} -o out/r.html",
    "analyze": "analyze {trace} -o out/csv",
    "decode": "aie decode {words} -o out/t.loom",
    "plan": "aie plan --tiles all:functions -o out/xrt.ini",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("inputs"), random.Random(0)
    events = [span(source.randbytes(20).hex(), 10 * n, 5) for n in range(20_000)]
    (folder / "t.json").write_bytes(as_bytes(events))
    made = [start(0), *(frame(source.randint(1, 255), source.randrange(9)) for _ in range(20_000))]
    (folder / "w.txt").write_bytes(written(packets(header(0, 2), made)))
    return {"trace": folder / "t.json", "words": folder / "w.txt"}


def command_of(name, inputs):
    return [SPANLOOM, *(word.format(**inputs) for word in COMMANDS[name].split())]


def visible_sizes():
    return [
        os.path.getsize(path) for path in glob("out/**", recursive=True) if os.path.isfile(path)
    ]


@can_unshare
@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_is_one_line_and_leaves_nothing(inputs, name):
    filling = ["sh", "-c", 'head -c 4096 /dev/zero >out/.full; exec "$@"', "sh"]
    size = "4k" if name == "plan" else "12k"
    done = in_small_place("out", size, [*filling, *command_of(name, inputs)], "find out -type f")
    (line,) = (line for line in done.stderr.splitlines() if ": notice: " not in line)
    assert "out/" in line and "No space left on device" in line
    assert (done.returncode, done.stdout) == (1, "out/.full\n")


@can_unshare
@pytest.mark.parametrize("command", ["summary", "view --no-browser"])
def test_a_full_cache_is_one_line(inputs, command):
    done = in_small_place("cache", "64k", [SPANLOOM, *command.split(), inputs["trace"]])
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert "cache" in done.stderr and "No space left on device" in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_a_killed_command_leaves_nothing_half_written_and_runs_again(inputs, tmp_path, name):
    (tmp_path / "out").mkdir()
    with subprocess.Popen(command := command_of(name, inputs), stderr=subprocess.DEVNULL) as killed:
        while killed.poll() is None and not any(files for *_, files in os.walk("out")):
            time.sleep(0.0005)
        killed.kill()
    if left := visible_sizes():  # it came too late, so they are whole
        (tmp_path / "out").rename("first")
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert visible_sizes() and not list(tmp_path.glob("out/**/.*"))
    assert all(any(abs(size - whole) < 9 for whole in [0, *visible_sizes()]) for size in left)
