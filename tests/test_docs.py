"""The manual's examples run, and its links lead somewhere. The tutorial has a test of its own."""

import glob
import gzip
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from aie_stream import random_capture, written
from armnn_stream import random_stream
from support import SPANLOOM, as_bytes, span
from xrt_support import call, run_summary, vtf

from spanloom.cli.main import commands

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# They name machines that do not exist, or take a socket or a port that is fixed.
ONLY_PARSED = {"--host", "--cluster", "--port", "daemon", "armnn"}


def blocks(language):
    return [
        (page.name, block)
        for page in PAGES
        if page.name != "tutorial.md"
        for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)
    ]


def command_lines():
    for _, block in blocks("sh"):
        joined = block.replace("\\\n", "")
        for line in re.findall(r'^(?:\w+\$ +)?spanloom ((?:[^"\n]|"[^"]*")*)', joined, re.M):
            yield tuple(shlex.split(line, comments=True))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("samples"), []
    for step in range(8):
        at, tie = step * 500_000, {"correlation": step}
        events += [
            span(f"ProfilerStep#{step}", at, 490_000, cat="user_annotation"),
            span("cudaLaunchKernel", at + 10, 5, cat="cuda_runtime", args=tie),
            span("gemm", at + 20, 400_000, cat="kernel", pid=0, tid="stream 7", args=tie),
        ]
    words = written(random_capture(random.Random(0))[0])
    names = "trace before after big traces/rank0 run_ascend_pt/trace_view"
    files = {f"{name}.json": as_bytes(events) for name in names.split()} | {
        "trace.json.gz": gzip.compress(as_bytes(events)),
        "capture.bin": random_stream(random.Random(0))[0],
        "xrt.run_summary": run_summary("native_trace.csv"),
        "native_trace.csv": vtf(call(1, 5, 9)),
        "xrt.ini": "[Debug]\nnative_xrt_trace=true\n",
        "Work/core_0_2.elf": Path(sys.executable).read_bytes(),
        "host": "#!/bin/sh\n",
        "train.py": "import spanloom\nwith spanloom.span('step'): pass\n",
    }
    files |= dict.fromkeys(("trace.txt", "event_trace0.txt", "results/aie_trace_0.txt"), words)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(as_bytes(content))
    (folder / "host").chmod(0o755)
    subprocess.run([SPANLOOM, "convert", "trace.json", "-o", "run.loom"], cwd=folder, check=True)
    return folder


def provide(samples, folder, text):
    """What an example makes must not be there yet."""
    made = re.findall(r'(?:-o |record\(")([\w.]+)', text) + ["xrt.ini"] * (" plan " in text)
    shutil.copytree(samples, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*made))


@pytest.mark.parametrize("words", dict.fromkeys(command_lines()), ids=lambda w: " ".join(w)[:50])
def test_commands(samples, tmp_path, monkeypatch, words):
    provide(samples, tmp_path, " ".join(words))
    monkeypatch.setenv("BROWSER", "true")
    monkeypatch.setenv("PATH", f"{Path(SPANLOOM).parent}", prepend=":")
    if ONLY_PARSED & set(words):
        command = commands.get_command(click.Context(commands), words[0])
        assert command.make_context(words[0], list(words[1:])).params
        return
    command = [SPANLOOM, *(each for word in words for each in glob.glob(word) or [word])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        if {"view", "--view"} & set(words):
            address = process.stdout.readline()
            process.terminate()
            assert address.startswith("http://127.0.0.1:")
        else:
            process.communicate()
            assert process.returncode == 0


@pytest.mark.parametrize(("page", "source"), blocks("python"), ids=lambda text: text[:20])
def test_python(samples, tmp_path, monkeypatch, page, source):
    if "class Pressure" in source:  # test_backends.py installs and runs it
        (module,) = ROOT.glob("examples/pressure/*.py")
        assert source == re.sub("  # noqa.*", "", module.read_text())
        return
    provide(samples, tmp_path, source)
    monkeypatch.setenv("BROWSER", "true")
    given = "import spanloom\ntrain = spanloom.step\n"
    if "profiling." in source:
        given += "from spanloom.backends import *\n"
        given += "profiling = Profiling('i', {'period': '1'}, [], '.', 1)\n"
        given += "track, start_ns, end_ns = profiling.track('a', 'b'), 1, 2\n"
    subprocess.run([sys.executable, "-c", given + source], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
