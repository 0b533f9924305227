"""Without Linux, and without spanloom in the program's environment."""

import re
import subprocess
import sys
import venv
from pathlib import Path

import installed
import pytest
from support import messages, value

import spanloom

# Each of our processes starts with this, and so finds only what macOS has too.
NOT_LINUX = """
import fcntl, mmap, os, resource, select, signal, socket, sys, sysconfig, time

for module, prefixes in {
    os: "sched_getaff sched_setaff sched_getparam posix_fa fdatasync pipe2 memfd_ pidfd_ eventfd "
        "timerfd_ copy_file_range splice getxattr setxattr listxattr getrandom getresuid waitid "
        "unshare setns O_TMPFILE O_PATH O_DIRECT O_NOATIME POSIX_FADV_",
    fcntl: "F_SETPIPE F_GETPIPE F_ADD_SEALS F_SETLEASE F_NOTIFY FICLONE",
    mmap: "MAP_POPULATE MAP_STACK MADV_HUGEPAGE MADV_REMOVE MADV_DONTFORK MADV_DONTDUMP",
    resource: "prlimit RUSAGE_THREAD",
    select: "epoll",
    signal: "SIGRT SIGPWR sigtimedwait sigwaitinfo pidfd_",
    socket: "SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK TCP_KEEPIDLE TCP_CORK TCP_USER_ MSG_MORE",
    time: "CLOCK_BOOTTIME CLOCK_TAI pthread_getcpuclockid",
}.items():
    for name in dir(module):
        if name.startswith(tuple(prefixes.split())) and name != "O_DIRECTORY":
            delattr(module, name)
import psutil, urllib.request  # libraries have their own way on each system
sysconfig.get_config_vars()
del psutil.Process.cpu_affinity, psutil.Process.io_counters
sys.platform = "darwin"

def package_of(frame):
    return frame and frame.f_globals.get("__name__", "").partition(".")[0]

def refuse(path):
    frame = sys._getframe(1).f_back
    while package_of(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    if package_of(frame) == "spanloom" and str(path).startswith(("/proc/", "/sys/")):
        raise RuntimeError(f"only Linux has {path}")

def readlink(path, original=os.readlink, **options):
    return refuse(path) or original(path, **options)

def setrlimit(*arguments):
    raise ValueError("current limit exceeds maximum limit")

os.readlink, resource.setrlimit = readlink, setrlimit
sys.addaudithook(lambda event, given: event in ("open", "os.listdir") and refuse(given[0]))
"""


@pytest.fixture
def not_linux(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(NOT_LINUX)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


def test_reading_analysis_export_and_viewing_need_no_linux(not_linux):
    installed.check_reading()


def test_recording_says_that_it_needs_linux(not_linux, run, program):
    for command in (["record", "-o", "run.loom", "true"], ["items"], ["daemon", "--port", "0"]):
        done = run(*command)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert done.stderr.startswith("spanloom: recording needs Linux")
    source = """
    with spanloom.span("does nothing"):
        try:
            spanloom.record("run.loom").__enter__()
        except spanloom.SpanloomError as error:
            print(error)
    """
    assert subprocess.check_output(program(source)).startswith(b"recording needs Linux")
    assert not list(Path().glob("*run.loom*"))


def test_a_host_records_for_a_client_without_linux(daemon, not_linux, run):
    source = "import spanloom; spanloom.mark('there')"
    flags = "-o", "run.loom", "--host", daemon.host, "--env", "PYTHONPATH="
    done = run("record", *flags, "--", sys.executable, "-c", source)
    assert done.returncode == 0, done.stderr
    assert value(spanloom.open("run.loom"), "SELECT name FROM marks") == "there"


def test_compiled_modules_use_only_headers_that_macos_has():
    source = Path(spanloom.__file__).parent
    text = "".join(f.read_text() for form in ("*.pxd", "_*.py") for f in source.rglob(form))
    assert set(re.findall(r"\bposix\.(\w+)", text)) <= {"mman", "time", "unistd"}
    headers = set(re.findall(r'extern from "<?(.*?)>?"', text))
    assert headers <= {"Python.h", "dlfcn.h", "execinfo.h"}


def test_a_python_that_cannot_load_spanloom_gets_the_other_items_and_a_notice(run):
    """As one of another version, which finds no compiled module. `.ci/install` has real ones."""
    venv.create("other")
    (packages,) = Path("other").glob("lib/*/site-packages")
    (packages / "other.pth").write_text("import sys; sys.modules['spanloom.probe._probe'] = None")
    flags = "-o", "run.loom", "--item", "python", "--item", "torch"
    done = run("record", *flags, "other/bin/python", "-c", "import time; time.sleep(0.2); print(1)")
    assert (done.returncode, done.stdout) == (0, "1\n")
    trace, version = spanloom.open("run.loom"), "{}.{}".format(*sys.version_info)
    assert value(trace, "SELECT count(*) FROM samples WHERE name = 'job memory'")
    for item in ("python", "torch"):
        assert f"{item}: the program's Python {version} could not load spanloom" in messages(trace)
