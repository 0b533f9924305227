"""Reading protobuf that Perfetto's own message classes wrote."""

import gzip
import json
import zlib

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from support import notices, rows

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
THREAD = [
    {"track_descriptor": {"uuid": 1, "process": {"pid": 10, "process_name": "app"}}},
    {
        "track_descriptor": {
            "uuid": 2**63 + 2,
            "thread": {"pid": 10, "tid": 11, "thread_name": "main"},
        }
    },
]


def encoded(*packets):
    return Trace(
        packet=[{"trusted_packet_sequence_id": 1} | each for each in packets]
    ).SerializeToString()


def at(time, kind, packet=None, **event):
    return {"timestamp": time, "track_event": {"type": kind, "track_uuid": 2**63 + 2} | event} | (
        packet or {}
    )


def test_interned_spans_with_arguments_in_any_order(load):
    interned = {
        "event_names": [{"iid": 1, "name": "outer"}],
        "event_categories": [{"iid": 1, "name": "a"}, {"iid": 2, "name": "b"}],
        "debug_annotation_names": [{"iid": 1, "name": "text"}],
        "debug_annotation_string_values": [{"iid": 1, "str": '矩"'.encode()}],
    }
    said = [
        {"name_iid": 1, "string_value_iid": 1},
        {"name": "correlation", "uint_value": 7},
        {
            "name": "nested",
            "dict_entries": [
                {"name": "list", "array_values": [{"int_value": -1}, {"double_value": 0.5}]}
            ],
        },
        {"name": "json", "legacy_json_value": '{"x": true}'},
        {"name": "broken", "legacy_json_value": "{"},
    ]
    other = {"trusted_packet_sequence_id": 2}
    content = encoded(
        at(30, BEGIN, other, name="inner"),
        at(40, END, other),
        {"interned_data": interned, "sequence_flags": 1},
        at(
            10,
            BEGIN,
            {"sequence_flags": 2},
            name_iid=1,
            category_iids=[1, 2],
            debug_annotations=said,
        ),
        at(90, END),
        at(95, BEGIN, name="open"),
        at(50, INSTANT, name="mark"),
        {"ftrace_events": {"cpu": 1}},
        *THREAD,
    )
    for trace in (
        load(content),
        load(gzip.compress(content)),
        load(encoded({"compressed_packets": zlib.compress(content)})),
    ):
        columns = "name, category, start_ns, duration_ns, depth, correlation"
        query = f"SELECT {columns} FROM spans ORDER BY start_ns"
        assert rows(trace, query) == [
            ("outer", "a,b", 10, 80, 0, 7),
            ("inner", "", 30, 10, 1, None),
            ("open", "", 95, None, 0, None),
        ]
        assert json.loads(rows(trace, "SELECT args FROM spans WHERE name = 'outer'")[0][0]) == {
            "text": '矩"',
            "correlation": 7,
            "nested": {"list": [-1, 0.5]},
            "json": {"x": True},
            "broken": "{",
        }
        assert rows(trace, "SELECT process, thread, pid, tid, kind FROM tracks") == [
            ("app", "main", "10", "11", "thread")
        ]
        assert rows(trace, "SELECT name, time_ns FROM marks") == [("mark", 50)]
        assert notices(trace) == {"unsupported_packet": 1, "unfinished_span": 1}


def test_counters_and_flows(load):
    counter = {"unit": 3, "unit_multiplier": 1024, "is_incremental": True}
    trace = load(
        encoded(
            *THREAD,
            {"track_descriptor": {"uuid": 5, "parent_uuid": 1, "name": "heap", "counter": counter}},
            at(1, COUNTER, track_uuid=5, counter_value=2),
            at(2, COUNTER, track_uuid=5, double_counter_value=-0.5),
            at(30, INSTANT, terminating_flow_ids=[2**64 - 1]),
            at(20, INSTANT, flow_ids=[2**64 - 1]),
            at(10, INSTANT, flow_ids=[2**64 - 1]),
        )
    )
    assert rows(trace, "SELECT name, unit, value FROM samples") == [
        ("heap", "B", 2048),
        ("heap", "B", 1536),
    ]
    assert rows(trace, "SELECT from_ns, to_ns FROM flows ORDER BY 1") == [(10, 20), (20, 30)]


def test_clocks_defaults_and_loss(load):
    clocks = [
        {"clock_id": 3, "timestamp": 5000},
        {"clock_id": 64, "timestamp": 5, "is_incremental": True, "unit_multiplier_ns": 1000},
    ]
    defaults = {"timestamp_clock_id": 64, "track_event_defaults": {"track_uuid": 2**63 + 2}}

    def bare(time, name, **packet):
        return {
            "timestamp": time,
            "track_event": {"type": INSTANT, "name": name},
            "sequence_flags": 2,
        } | packet

    trace = load(
        encoded(
            *THREAD,
            {
                "clock_snapshot": {
                    "clocks": [{"clock_id": 6, "timestamp": 10**6}, {"clock_id": 3, "timestamp": 0}]
                }
            },
            {
                "sequence_flags": 1,
                "trace_packet_defaults": defaults,
                "clock_snapshot": {"clocks": clocks},
            },
            bare(2, "first"),
            bare(3, "second"),
            bare(7, "monotonic", timestamp_clock_id=3),
            bare(1, "after a loss", previous_packet_dropped=1),
        )
    )
    assert rows(
        trace, "SELECT name, time_ns, tid FROM marks JOIN tracks USING (track_id) ORDER BY 2"
    ) == [
        ("monotonic", 1_000_007, "11"),
        ("first", 1_007_000, "11"),
        ("second", 1_010_000, "11"),
    ]
    assert notices(trace) == {"dropped_event": 1}


@pytest.mark.parametrize("lost", [1, 5, 20])
def test_a_cut_off_file_keeps_its_whole_packets(load, lost):
    trace = load(
        encoded(*THREAD, *(at(n, INSTANT, name="a long enough name") for n in range(9)))[:-lost]
    )
    assert (rows(trace, "SELECT count(*) FROM marks"), notices(trace)) == ([(8,)], {"cut_off": 1})


def test_the_older_forms_of_threads_times_and_values(load):
    listed = {"nested_type": 2, "array_values": [{"int_value": 1}, {"string_value": "s"}]}
    said = [
        {
            "name": "n",
            "nested_value": {"nested_type": 1, "dict_keys": ["k"], "dict_values": [listed]},
        }
    ]
    older = {
        "timestamp_delta_us": 2,
        "name": "a",
        "legacy_event": {"phase": ord("X"), "duration_us": 1},
    }
    elsewhere = {
        "legacy_event": older["legacy_event"] | {"tid_override": 9},
        "debug_annotations": said,
    }
    thread = {"thread_descriptor": {"pid": 7, "tid": 8, "reference_timestamp_us": 100}}
    trace = load(encoded(thread, {"track_event": older}, {"track_event": older | elsewhere}))
    assert rows(
        trace, "SELECT pid, tid, start_ns, args FROM spans JOIN tracks USING (track_id) ORDER BY 3"
    ) == [
        ("7", "8", 102_000, "{}"),
        ("7", "9", 104_000, '{"n":{"k":[1,"s"]}}'),
    ]
