"""The journal, cut and damaged at every place."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import notices, rows

import spanloom
from spanloom.model.schema import Batch
from spanloom.store import manifest, spool
from spanloom.store.ledger import Ledger
from spanloom.store.recording import Recording

DATA = Path(__file__).with_name("data")


def begin(folder):
    job = {"command": ["x"], "exit_status": None, "start_ns": 0, "end_ns": 0}
    manifest.begin(folder, job, "/nowhere")


def append(recording, number):
    row = [0, str(number), "c", number, 1, None, "{}"]
    changes = {
        "open": {str(number - 1): None, str(number): [0, "open", "c", number, None, None, "{}"]}
    }
    recording.append(changes, [Batch.of_tuples("spans", [row])])


@pytest.fixture
def cut_off(tmp_path):
    """A trace whose journal holds five blocks of one span each, and where each block ends."""
    (folder := tmp_path / "cut.loom").mkdir()
    begin(folder)
    recording, ends = Recording(folder, None), []
    for number in range(5):
        append(recording, number)
        ends.append(spool.segment_path(folder, 0).stat().st_size)
    recording.close()
    return folder, ends


def test_a_cut_at_any_byte_keeps_the_blocks_before_it(cut_off):
    folder, ends = cut_off
    for size in range(ends[-1], -1, -1):
        os.truncate(spool.segment_path(folder, 0), size)
        ledger, whole = Ledger(folder), sum(end <= size for end in ends)
        assert len(ledger.rows["spans"]) == whole and not ledger.state["notices"]
        assert list(ledger.state["open"]) == [str(whole - 1)][:whole]


def test_any_changed_byte_ends_the_reading_before_its_block(cut_off):
    folder, ends = cut_off
    content = (path := spool.segment_path(folder, 0)).read_bytes()
    for at in range(ends[1], ends[2]):
        path.write_bytes(content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :])
        ledger = Ledger(folder)
        assert len(ledger.rows["spans"]) == 2 and list(ledger.state["notices"]), at
    assert notices(spanloom.open(folder))["damaged_journal"] == 1


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["append", "append", "compact", "die", "tear"]), max_size=12))
def test_any_run_of_deaths_and_compactions_keeps_each_row_once(actions):
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr("spanloom.store.recording._SEGMENT_BLOCKS", 0)
        begin(folder := Path(name))
        recording, count = Recording(folder, None), 0
        for action in actions:
            if action == "append":
                append(recording, count)
                count += 1
            elif action == "compact":
                recording.compact_if_due()
            else:
                append(recording, count) if action == "tear" else None
                recording.close()
                last = spool.segment_path(folder, spool.segment_numbers(folder)[-1])
                os.truncate(last, last.stat().st_size - (action == "tear"))
                recording = Recording(folder, None)
        recording.finish()
        recording.close()
        with spanloom.open(folder) as trace:
            found = rows(trace, "SELECT span_id, name, unfinished FROM spans ORDER BY 1")
        assert found == [(n, str(n), False) for n in range(count)] + [(count, "open", True)][:count]
        assert not spool.segment_numbers(folder)


@pytest.mark.parametrize("rings", ["victim", "."])
def test_a_manifest_cannot_point_recovery_at_another_folder(cut_off, rings):
    folder, _ = cut_off
    Path("victim").mkdir()
    said = json.loads((folder / "manifest.json").read_text())
    said["recording"]["rings"] = os.path.abspath(rings)
    (folder / "manifest.json").write_text(json.dumps(said))
    assert "recording_cut_off" in notices(spanloom.open(folder)) and Path("victim").exists()


def test_an_unfinished_trace_of_format_2_opens_in_every_release():
    trace = spanloom.open(shutil.copytree(DATA / "version-2-cut-off.loom", "old.loom"))
    query = "SELECT name, unfinished, args, depth FROM spans ORDER BY start_ns"
    assert rows(trace, query) == [("outer", True, "{}", 0), ("inner", False, '{"n":1}', 1)]
    assert rows(trace, "SELECT name, unit, value FROM samples") == [("queue", "items", 7)]
    assert rows(trace, "SELECT name, rank FROM marks JOIN tracks USING (track_id)") == [("m", 2)]
    assert notices(trace) == {"recording_cut_off": 1, "unfinished_span": 1}
