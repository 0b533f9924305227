"""Flags, job files and keywords."""

import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import rows

import spanloom
from spanloom.recorder.settings import _READERS, Settings, read_job

JOB = {
    "items": ["perf", "python"],
    "options": {"python.include": ["a", "b"]},
    "buffer_size": "16M",
    "offload_interval": "100us",
    "periodic_offload": True,
    "when_full": "overwrite",
    "steps": "10:20",
}
EXPECTED = Settings(
    items=["perf", "python"],
    options={"python.include": "a,b"},
    offload_interval=100 * 1e-6,
    when_full="overwrite",
    steps=(10, 20),
)
AS_TYPED = {
    " Items": "PERF; python,",
    "OPTIONS": {"Python": {"Include": "a,b"}},
    "buffer-size": " 16 mb ",
    "buffer_offload_interval_us": 100,
    "Periodic Offload": "ON",
    "reuse_buffer": "true",
    "steps": [10, 20],
    "delay": "",
    "duration": None,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("job", [JOB, AS_TYPED])
def test_a_job_file_however_it_is_saved(write, job, encoding):
    text = json.dumps(job, indent=1).replace("\n", "\r\n\r\n")
    assert read_job(write(text.encode(encoding))) == EXPECTED


def test_flags_override_a_job_file_that_names_the_command(run, write):
    source = "import spanloom; spanloom.mark('a')"
    job = {"command": [sys.executable, "-c", source], "output": "a.loom", "paused": True}
    assert run("record", "--job", write(job), "-o", "b.loom").returncode == 0
    assert rows(spanloom.open("b.loom"), "SELECT * FROM marks") == []
    assert not os.path.exists("a.loom")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"bufer_size": 1}', "bufer_size: unknown; did you mean buffer_size?"),
        ('{"buffer_size": "1K"}', "buffer_size: must be from 64K to 16G"),
        ('{"buffer_size": "1,5M"}', "expected a size"),
        ('{"when_full": "dorp"}', "did you mean drop?"),
        ('{"keep": "5m"}', "could be a time or a size"),
        ('{"keep": "5s", "when_full": "drop"}', "only an overwritten buffer"),
        ('{"steps": "5:5"}', "holds no step"),
        ('{"duration": -1}', "expected a time"),
        ('{"items": [1]}', "expected a list of names"),
        ('{"paused": true,}', "not valid JSON"),
        ("[]", "expected a JSON object"),
        ("[" * 100_000, "not valid JSON"),
        (" " * (2 << 20), "at most 1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_job_file_gets_one_line_and_runs_nothing(run, write, content, cause):
    done = run("record", "--job", write(content, "job.json").name, "touch", "ran")
    assert (done.returncode, done.stderr.count("\n"), os.listdir()) == (1, 1, ["job.json"])
    assert done.stderr.startswith("spanloom: job.json: ") and cause in done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--item troch", "troch: no such item; did you mean torch?"),
        ("--without hots", "did you mean host?"),
        ("--item torch --set torch.shape", "torch.shape: unknown; did you mean shapes?"),
        ("--item torch --set torch.shapes=maybe", "torch.shapes: expected on or off"),
        ("--set torch.shapes", "the item torch is not being recorded"),
        ("--set host.period=soon", "host.period: expected a time"),
        ("--delay soon", "--delay: expected a time"),
    ],
)
def test_wrong_usage_runs_nothing(run, flags, cause):
    done = run("record", *flags.split(), "touch", "ran")
    assert (done.returncode, os.listdir()) == (2, [])
    assert cause in done.stderr


@pytest.mark.parametrize("settings", [{"bufer_size": 1}, {"items": ["troch"]}])
def test_bad_keywords_raise_and_leave_nothing(settings):
    with pytest.raises(spanloom.SettingsError, match="did you mean"):
        spanloom.record("run.loom", **settings).__enter__()
    assert os.listdir() == []


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("019.:eMmsK- \0'\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a.", max_size=3), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(sorted(_READERS)), _VALUES, max_size=2))
def test_any_value_is_refused_by_name_or_can_be_handed_on(written):
    try:
        settings = Settings().updated(written, str)
    except spanloom.SettingsError as error:
        assert str(error).partition(":")[0] in written
    else:
        handed = Settings(**json.loads(json.dumps(vars(settings), allow_nan=False)))
        assert handed.chosen_items == settings.chosen_items
