import itertools
import os
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hosts import serving
from hypothesis import HealthCheck, settings
from support import SPANLOOM, as_bytes

import spanloom

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every program that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPANLOOM_CACHE_DIR", str(tmp_path / "cache"))
    for kind in ("CONFIG", "STATE", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / f".{kind.lower()}"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def daemon(tmp_path):
    with serving(tmp_path / "workspace") as daemon:
        yield daemon


@pytest.fixture
def corpus():
    folder = os.environ.get("SPANLOOM_CORPUS")
    if not folder:
        pytest.skip("set SPANLOOM_CORPUS to a folder of third-party traces")
    return Path(folder)


@pytest.fixture
def write(tmp_path):
    """Saves bytes, text or a list of events as a new file."""
    numbers = itertools.count()

    def write(content, name=None):
        path = tmp_path / (name or f"trace-{next(numbers)}.json")
        path.write_bytes(as_bytes(content))
        return path

    return write


@pytest.fixture
def load(write):
    return lambda content: spanloom.open(write(content))


@pytest.fixture
def run():
    def run(*arguments, **options):
        return subprocess.run(
            [SPANLOOM, *map(str, arguments)],
            **{"capture_output": True, "text": True, "timeout": 120} | options,
        )

    return run


@pytest.fixture
def program(write):
    """The command that runs some Python source."""
    return lambda source: [
        sys.executable,
        str(write("import spanloom\n" + textwrap.dedent(source), "program.py")),
    ]


@pytest.fixture
def record(run, program, tmp_path):
    def record(source, status=0, flags="", **options):
        command = program(source)
        done = run("record", "-o", "run.loom", *shlex.split(flags), "--", *command, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return spanloom.open(tmp_path / "run.loom")

    return record
