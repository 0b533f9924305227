"""Each kind of event, from bytes to rows."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import event, notices, read, rows, span

from spanloom.formats import pairing


def test_complete_event(load):
    trace = load(
        '[{"ph":"X","name":"k","cat":"kernel","pid":0,"tid":"7","ts":1712195495685843.041,'
        '"dur":"0.72003125","args":{ "correlation": 163209, "grid": [1, 2] }}]'
    )
    assert trace.sql("FROM spans").to_pylist() == [
        {
            "span_id": 0,
            "track_id": 0,
            "name": "k",
            "category": "kernel",
            "start_ns": 1712195495685843041,
            "duration_ns": 720,
            "unfinished": False,
            "correlation": 163209,
            "args": '{"correlation":163209,"grid":[1,2]}',
            "depth": 0,
            "parent_id": None,
            "self_ns": 720,
        }
    ]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"connection_id": 5}, 5),
        ({"correlation_id": "12"}, 12),
        ({"correlation": 2**63 - 1}, 2**63 - 1),
        ({"connection_id": 2**64 - 1}, None),
        ({"connection_id": -1}, None),
        ({"correlation": 1.5}, None),
        ({"inner": {"correlation": 3}}, None),
    ],
)
def test_correlation(args, expected):
    assert read([span("a", 1, 1, args=args)])[0]["spans"][0]["correlation"] == expected


@pytest.mark.parametrize("duration", [-1, -0.001, None, "soon", 18446744073709552])
def test_unusable_duration_makes_an_unfinished_span(load, duration):
    trace = load([span("a", 5, duration)])
    assert rows(trace, "SELECT start_ns, duration_ns, unfinished FROM spans") == [
        (5000, None, True)
    ]
    assert notices(trace) == {"unfinished_span": 1}


def test_an_end_closes_the_innermost_span_whatever_its_name(load):
    trace = load(
        [
            event("E", "stray", 0),
            event("B", "never ends", 1),
            event("B", "outer", 2, args={"a": 1, "b": 1}),
            event("B", "inner", 3),
            event("B", "elsewhere", 3, tid=2),
            event("E", "outer", 4, args={"c": 3}),
            event("E", "inner", 9, args={"b": 2}),
            event("E", "", 5, tid=2),
        ]
    )
    found = rows(trace, "SELECT name, duration_ns, depth, args FROM spans ORDER BY span_id")
    assert [(*row[:3], json.loads(row[3])) for row in found] == [
        ("never ends", None, 0, {}),
        ("outer", 7000, 1, {"a": 1, "b": 2}),
        ("inner", 1000, 2, {"c": 3}),
        ("elsewhere", 2000, 0, {}),
    ]
    assert notices(trace) == {"unmatched_end": 1, "unfinished_span": 1}


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("BE"), st.integers(1, 3)), max_size=40), st.randoms())
def test_begins_and_ends_pair_in_any_order(edges, source):
    events = [event(ph, str(ts), ts, tid=tid) for ts, (ph, tid) in enumerate(edges)]
    stacks, expected, unmatched = {1: [], 2: [], 3: []}, {}, 0
    for ts, (ph, tid) in enumerate(edges):
        if ph == "B":
            stacks[tid].append(ts)
            expected[str(ts)] = None
        elif stacks[tid]:
            start = stacks[tid].pop()
            expected[str(start)] = (ts - start) * 1000
        else:
            unmatched += 1
    source.shuffle(events)
    tables, found, _ = read(events, 200)
    assert {row["name"]: row["duration_ns"] for row in tables["spans"]} == expected
    assert found.get("unmatched_end", 0) == unmatched


def test_many_shuffled_pairs_keep_their_names_and_arguments(load):
    events = [
        event(ph, f"n{i}", 10 * i + offset, tid=i % 7, args={ph: i})
        for i in range(150_000)
        for ph, offset in (("B", 0), ("E", i % 9 + 1))
    ]
    random.Random(0).shuffle(events)
    query = """SELECT count(*), bool_and(name = 'n' || (start_ns // 10000)
        AND duration_ns = (start_ns // 10000 % 9 + 1) * 1000
        AND (args ->> 'B') = name[2:] AND (args ->> 'E') = name[2:]) FROM spans"""
    assert rows(load(events), query) == [(150_000, True)]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_pairs_that_spill_meet_their_begins_in_far_blocks(monkeypatch, is_shuffled):
    monkeypatch.setattr(pairing, "_HELD_BYTES", 100)
    events = [
        event("BE"[ts >= 300], str(ts), ts, args={"a": ts, str(ts): "x" * ts}) for ts in range(600)
    ]
    if is_shuffled:
        random.Random(0).shuffle(events)
    spans = read(events, 2000)[0]["spans"]
    assert [row["name"] for row in spans] == [each["name"] for each in events if each["ph"] == "B"]
    for row in spans:
        start, end = int(row["name"]), 599 - int(row["name"])
        assert row["duration_ns"] == (end - start) * 1000
        assert json.loads(row["args"]) == {"a": end, str(start): "x" * start, str(end): "x" * end}


def test_unsorted_spans_that_touch_keep_their_lengths():
    edges = [("B", 5), ("E", 9), ("B", 1), ("E", 5), ("B", 9), ("E", 9)]
    tables, _, _ = read([event(ph, ts=ts) for ph, ts in edges])
    assert [row["duration_ns"] for row in tables["spans"]] == [4000, 4000, 0]


def test_an_ends_arguments_merge_as_dictionaries_do():
    first, last = {"k": 1, 'a",': {"x": [1, "}"]}, "b": "\\"}, {"k": None, "r": {"x": 2}}
    tables, _, _ = read([event("B", args=first), event("E", args=last | {"correlation": 4})])
    assert json.loads(tables["spans"][0]["args"]) == first | last | {"correlation": 4}
    assert tables["spans"][0]["correlation"] == 4


def test_large_arguments_on_ends(load):
    text = "x" * 100_000
    events = [event(ph, ts=i, args={ph: f"{i}{text}"}) for i in range(1200) for ph in "BE"]
    query = "SELECT count(*) FROM spans WHERE starts_with(args ->> 'E', (start_ns // 1000) || 'x')"
    assert rows(load(events), query) == [(1200,)]


def test_whole_numbers_may_have_a_point(load):
    named = event("M", "thread_name", tid=7.0, args={"name": "n"})
    trace = load(
        [span("a", 1, 1, tid=7.0, args={"correlation": 3.0}), span("b", 1, 1, tid=7), named]
    )
    assert rows(trace, "SELECT tid, thread FROM tracks") == [("7", "n")]
    assert rows(trace, "SELECT correlation FROM spans") == [(3,), (None,)]


def test_async_trees_get_lanes_of_their_own(load):
    trace = load(
        [
            event("b", "first", 0, cat="net", id="0x1"),
            event("b", "second", 1, cat="net", id=2),
            event("b", "part", 2, cat="net", id="0x1"),
            event("n", "note", 2, cat="net", id=2),
            event("e", "part", 3, cat="net", id="0x1", tid=9),
            event("e", "second", 4, cat="net", id="2"),
            event("b", "third", 5, cat="net", id2={"global": 3}),
            event("e", "third", 6, cat="net", id=3, pid=2),
            event("e", "first", 10, cat="net", id="0x1"),
            event("S", "old", 0, cat="disk", id=2),
            event("F", "old", 7, cat="disk", id=2),
        ]
    )
    query = """SELECT name, duration_ns // 1000, depth, thread, kind
               FROM spans JOIN tracks USING (track_id) ORDER BY span_id"""
    assert rows(trace, query) == [
        ("first", 10, 0, "net #1", "async"),
        ("second", 3, 0, "net #2", "async"),
        ("part", 1, 1, "net #1", "async"),
        ("third", 1, 0, "net #2", "async"),
        ("old", 7, 0, "disk #1", "async"),
    ]
    assert rows(trace, "SELECT name FROM marks") == [("note",)]


@pytest.mark.parametrize("identity", [{"id": 1}, {"id2": {"local": "0x1"}}])
def test_two_processes_can_use_one_async_id(identity):
    edges = [("b", 0, 1), ("b", 1, 2), ("e", 2, 1), ("e", 9, 2)]
    tables, _, _ = read([event(ph, "a", ts, pid=pid, **identity) for ph, ts, pid in edges])
    assert [row["duration_ns"] for row in tables["spans"]] == [2000, 8000]


def test_instants(load):
    trace = load([event("i", "a", 1, s="g", args={"x": 1}), event("I", "b", 2), event("R", "c", 3)])
    assert rows(trace, "SELECT name, time_ns, args FROM marks") == [
        ("a", 1000, '{"x":1}'),
        ("b", 2000, "{}"),
        ("c", 3000, "{}"),
    ]


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("queue", {"args": {"value": 7}}, [("queue", "", 7)]),
        (
            "pets",
            {"args": {"cats": 1, "dogs": "2.5"}},
            [("pets cats", "", 1), ("pets dogs", "", 2.5)],
        ),
        ("pets", {"args": {"cats": 1}, "id": 4}, [("pets[4] cats", "", 1)]),
        ("APP/HBM", {"args": {"KB": 3.0}}, [("APP/HBM", "KB", 3)]),
        ("HBM 0/Read", {"args": {"Read(MB/s)": 0.5}}, [("HBM 0/Read", "MB/s", 0.5)]),
        ("HBM", {"args": {"Read(MB/s)": 0.5}}, [("HBM Read", "MB/s", 0.5)]),
        ("read_ost", {"args": {"value": 9, "acc_id": 3}}, [("read_ost[3]", "", 9)]),
        ("Level", {"args": {"Level": 2}}, [("Level", "", 2)]),
    ],
)
def test_counters(load, name, fields, expected):
    assert (
        rows(load([event("C", name, 1, **fields)]), "SELECT name, unit, value FROM samples")
        == expected
    )


def test_flows(load):
    def end(ph, ts, id, tid, cat="c"):
        return event(ph, "f", ts, id=id, tid=tid, cat=cat)

    wide = str(2**70)
    trace = load(
        [
            *(end("f", 3, wide, 2), end("s", 1, wide, 1), end("f", 4, wide, 3)),
            *(end("s", 10, 1, 1), end("t", 11, "1", 2), end("f", 12, 1, 3)),
            *(end("s", 20, 1, 1), end("f", 21, 1, 2)),  # the id again
            *(end("s", 31, "skewed", 1), end("f", 30, "skewed", 2)),
            *(end("s", 40, 2, 1), end("f", 41, 2, 2, cat="other")),
            span("a", 50, 1, bind_id="0x9", flow_out=True),
            span("b", 51, 1, bind_id="0x9", flow_in=True, tid=2, cat="another"),
        ]
    )
    query = """SELECT flow_id, a.tid, from_ns // 1000, b.tid, to_ns // 1000 FROM flows
               LEFT JOIN tracks a ON from_track = a.track_id
               LEFT JOIN tracks b ON to_track = b.track_id ORDER BY coalesce(to_ns, from_ns)"""
    assert rows(trace, query) == [
        (wide, "1", 1, "2", 3),
        (wide, "1", 1, "3", 4),
        ("1", "1", 10, "2", 11),
        ("1", "2", 11, "3", 12),
        ("1", "1", 20, "2", 21),
        ("skewed", "1", 31, "2", 30),
        ("2", "1", 40, None, None),
        ("2", None, None, "2", 41),
        ("0x9", "1", 50, "2", 51),
    ]


def test_metadata_can_come_after_the_events(load):
    described = [
        event("M", "process_name", pid="0", args={"name": "python"}),
        event("M", "process_labels", pid=0, args={"labels": "GPU 0"}),
        event("M", "thread_name", pid=0, tid=7, args={"name": "stream 7"}),
        event("M", "thread_sort_index", pid=0, tid=7, args={"sort_index": -3}),
    ]
    after = {"distributedInfo": {"rank": 3}, "host_name": "n1", "baseTimeNanoseconds": 2**62 + 1}
    before = {"deviceProperties": [{"name": "V100"}]}
    trace = load({**before, "traceEvents": [span("k", 1, 1, pid=0, tid=7), *described], **after})
    assert rows(
        trace, "SELECT host, rank, process, thread, pid, tid, kind, thread_order FROM tracks"
    ) == [("n1", 3, "python", "stream 7", "0", "7", "device", -3)]
    assert trace.metadata == before | after
    assert rows(trace, "SELECT start_ns FROM spans") == [(1000,)]


def test_every_event_without_a_row_is_counted():
    _, found, _ = read(
        [
            span("kept", 1, 1),
            {},
            {"name": "no phase"},
            *(event(ph) for ph in ("P", "O", "XX")),
            *(span("a", ts, 1) for ts in (None, "later", [1], 1e30)),
            *(event("C", args=args) for args in ({}, {"v": "high"}, {"v": None}, 3, {"acc_id": 1})),
            event("s"),
            event("M", "trace_buffer_overflowed"),
            event("M", "thread_name", args={}),
        ]
    )
    assert found == {
        "missing_phase": 1,
        "unsupported_phase": 3,
        "invalid_time": 4,
        "invalid_counter": 5,
        "missing_id": 1,
        "unused_metadata": 2,
    }
