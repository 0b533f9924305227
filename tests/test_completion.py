"""Press Tab in real shells, set up as docs/install.md says."""

import os
import re
import select
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import SPANLOOM, needs

MANUAL = (Path(__file__).parents[1] / "docs" / "install.md").read_text()
CASES = [
    ("summ", "summary"),
    ("record --toggle", "--toggle-signal"),
    ("record --item tor", "torch"),
    ("record --set torch.sh", "torch.shapes"),
    ("analyze x --only stra", "stragglers"),
    ("view tra", "trace.json"),
    ("record -- python pro", "program.py"),
]


def set_up(shell):
    return re.search(rf"^(.*{shell}_source.*?) +#", MANUAL, re.MULTILINE)[1]


@pytest.fixture(autouse=True)
def place(write, tmp_path, monkeypatch):
    write("", "trace.json")
    write("", "program.py")
    monkeypatch.setenv("PATH", os.path.dirname(SPANLOOM), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "dumb")


@contextmanager
def terminal(*command):
    """Gives a function that types, and returns the first line in <<>> that comes back."""
    ours, theirs = os.openpty()

    def enter(keys):
        os.write(ours, keys.encode())
        shown, deadline = b"", time.monotonic() + 60
        while not (found := re.search(rb"<<([^%]*?)>>", shown)):
            assert select.select([ours], [], [], max(0, deadline - time.monotonic()))[0], shown
            shown += os.read(ours, 4096)
        return found[1].decode()

    with subprocess.Popen(command, preexec_fn=lambda: os.login_tty(theirs)) as shell:
        try:
            yield enter
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("command", "first"),
    [
        pytest.param(
            "bash --norc --noprofile", "", marks=needs(shutil.which("bash"), "install bash")
        ),
        pytest.param(
            "zsh -f",
            "bindkey -e; autoload compinit; compinit -uD; ",
            marks=needs(shutil.which("zsh"), "install zsh"),
        ),
    ],
)
def test_tab_completes_the_line(command, first):
    with terminal(*command.split()) as enter:
        enter(
            f"{first}{set_up(command.split()[0])}; show() {{ printf '<<%s>>' \"$*\"; }}; show up\n"
        )
        for typed, word in CASES:
            # Ctrl-A goes to the line's start, so that the line is shown and not run.
            line = enter(f"spanloom {typed}\t\x01show \n")
            assert line.split() == ["spanloom", *typed.split()[:-1], word]


@needs(shutil.which("fish"), "install fish")
def test_fish_offers_the_same():
    asked = [f"complete --do-complete 'spanloom {typed}'" for typed, _ in CASES]
    script = "\n".join([set_up("fish"), *asked])
    offered = subprocess.check_output(["fish", "--no-config", "-c", script], text=True)
    assert [line.split("\t")[0] for line in offered.splitlines()] == [word for _, word in CASES]
