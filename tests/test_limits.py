"""Each limit on a file, tried past its real edge, with memory and time capped."""

import json
import resource
import shutil
from pathlib import Path

import pytest
from support import span

import spanloom
from spanloom.formats.stream import zstd_module
from spanloom.model import limits

GOOD = json.dumps(span("kept", 1, 1)).encode()


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def around(middle):
    return b'[%s,{"ph":"X","ts":5,"dur":1,"args":%s},%s]' % (GOOD, middle, GOOD)


def bomb():
    compress = zstd_module().compress
    return compress(b"[%s," % GOOD) + compress(b" " * (1 << 26)) * 4000


CASES = {
    "event": (lambda: around(b'"%s"' % (b"x" * limits.EVENT_BYTES)), 2, "oversized_event"),
    "nesting": (lambda: around(b"[" * 10**6 + b"]" * 10**6), 3, "repaired_event"),
    "metadata": (
        lambda: b'{"traceEvents":[%s],"a":"%s"}' % (GOOD, b"x" * limits.METADATA_BYTES),
        1,
        "skipped_metadata",
    ),
    "expansion": (bomb, None, "big: unpacks to over 10,000 times"),
    "tracks": (
        lambda: b"[%s]" % b",".join(b'{"ph":"i","ts":1,"tid":%d}' % n for n in range(10**6 + 1)),
        None,
        "big: has over 1,000,000 tracks",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_past_the_edge(run, write, name):
    make, count, said = CASES[name]
    query = "SELECT count(*) FROM spans"
    done = run("sql", write(make(), "big"), query, "--format", "csv", preexec_fn=cap)
    assert said in done.stderr and done.stderr.count("\n") == 1
    assert (done.returncode, done.stdout.split()[1:]) == ((0, [str(count)]) if count else (1, []))


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("version-1.loom", lambda held: held["sources"][0]["parts"]["spans"][0].update(rows="1")),
        ("version-2-cut-off.loom", lambda held: held["job"].pop("command")),
        ("version-2-cut-off.loom", lambda held: held["job"].update(end_ns=1 << 70)),
    ],
)
def test_a_manifest_with_a_wrong_field_is_refused(name, spoil):
    path = Path(shutil.copytree(Path(__file__).with_name("data") / name, name), "manifest.json")
    spoil(held := json.loads(path.read_text()))
    path.write_text(json.dumps(held))
    with pytest.raises(spanloom.TraceError, match="is damaged"):
        spanloom.open(name)
