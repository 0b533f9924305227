"""Raw AI Engine words: real captures, encoded ones, damage, and what lies beside them."""

import json
import random
import shutil
import struct
import subprocess

import pytest
from aie_stream import (
    address,
    frame,
    frames,
    header,
    interleaved,
    packets,
    random_capture,
    repeats,
    start,
    stop,
    written,
)
from support import messages, needs, notices, rows, value

import spanloom
from spanloom.api.aie import decode
from spanloom.formats.aie import reader
from spanloom.formats.aie.context import Choices
from spanloom.formats.aie.detect import is_words
from spanloom.formats.tracks import TrackList
from spanloom.model.notices import Notices

CAPTURES = "core-events.txt core-and-memory.txt matmul-full-buffer.txt.gz two-tiles.bin"
CAPTURES += " event-pc-overrun.bin execution-mode.bin"
EXAMPLE = [
    "80620001",
    "f0000000",
    "000003e8",
    "057270e3",
    "c84020fe",
    "8464e2ff",
    "13fefefe",
    "dc000009",
]
UNEXPLAINED = {"assumed_clock": 1, "unnamed_slots": 1}


def runs_of(trace):
    return rows(
        trace,
        """SELECT pid, tid[:-3], tid[-1]::INT, (args ->> 'cycle')::BIGINT AS first,
                  first + (args ->> 'cycles')::BIGINT
           FROM spans JOIN tracks USING (track_id) WHERE category = 'aie_event' ORDER BY ALL""",
    )


def derived(trace, category):
    query = (
        f"SELECT name, start_ns, duration_ns FROM spans WHERE category = '{category}' ORDER BY 2"
    )
    return rows(trace, query)


@pytest.fixture
def decoded(write, tmp_path):
    def decoded(content, name=None, **choices):
        path = write(content, name) if isinstance(content, bytes) else content
        target = tmp_path / f"{len(list(tmp_path.iterdir()))}.loom"
        decode([path], target, Choices(**choices))
        return spanloom.open(target)

    return decoded


@pytest.mark.parametrize("name", CAPTURES.split())
def test_real_captures(corpus, decoded, name):
    expected = json.loads((corpus / "amd/aie/expected.json").read_text())["captures"][name]
    slots = [f"{each['module']}={','.join(each['slots'])}" for each in expected["streams"]]
    trace = decoded(corpus / "amd/aie" / name, slots=slots)
    totals = "SELECT count(*), sum(duration_ns) FROM spans WHERE category = 'aie_event'"
    for each in (trace, spanloom.open(corpus / "amd/aie" / name)):
        assert rows(each, totals) == [(expected["spans"], expected["total_cycles"])]
    (overview,) = trace.summary()["overview"].to_pylist()
    assert overview["unfinished"] == value(trace, "SELECT count(*) FROM spans WHERE unfinished")
    for stream, told in zip(expected["streams"], trace.metadata["aie"]["streams"], strict=True):
        assert {key: stream[key] for key in told if key != "device"} == {
            key: told[key] for key in told if key != "device"
        }
        own = f"pid = '{stream['column']},{stream['row']}' AND tid LIKE '{stream['module']}._'"
        zero = stream.get("start_timer", 0)
        found = trace.sql(f"""
            SELECT name, tid[-1]::INT AS slot, count(*) AS spans, sum(duration_ns) AS total_cycles,
                   count(*) FILTER (unfinished) AS unfinished,
                   min(start_ns) - {zero} AS first_start,
                   max(start_ns + duration_ns) - {zero} AS last_end
            FROM spans JOIN tracks USING (track_id) WHERE {own} AND category = 'aie_event'
            GROUP BY ALL""").to_pylist()
        assert {row.pop("name"): row for row in found} == stream.get("events", {})
        if calls := stream.get("kernel_calls"):
            (row,) = trace.analysis("kernel_calls").to_pylist()
            keys = ("count", "total_cycles", "min_cycles", "max_cycles")
            assert [row[key] for key in keys] == list(calls.values())
        if counts := stream.get("records_per_event"):
            query = "SELECT name, sum((args ->> 'count')::INT) FROM marks GROUP BY 1"
            assert dict(rows(trace, query)) == counts
            assert value(trace, "SELECT count(DISTINCT args ->> 'pc') FROM marks") == 41
            assert notices(trace)["trace_overrun"] == 1
        if stream.get("refused"):
            assert "core unit of tile 1,2 is in execution mode" in messages(trace)
    assert ("device_buffer_full" in notices(trace)) == name.startswith("matmul")


@pytest.mark.parametrize("seed", range(24))
def test_random_events_decode_to_themselves(decoded, monkeypatch, seed):
    source = random.Random(seed)
    monkeypatch.setattr(reader, "_BLOCK_BYTES", source.choice([12, 100, 1 << 20]))
    monkeypatch.setattr(reader, "_BATCH_SPANS", source.choice([1, 1 << 16]))
    some, expected = random_capture(source)
    some.insert(source.randint(0, len(some)), [0] * source.choice([0, 3, 64]))
    mhz = source.choice([1000, 1250, 333.3])
    trace = decoded(written(some, source.choice(["binary", "xrt", "mlir-aie"])), clock_mhz=mhz)
    assert (runs_of(trace), list(notices(trace))) == (expected, ["unnamed_slots"])
    late = f"SELECT max(abs(start_ns - (args ->> 'cycle')::BIGINT * 1000.0 / {mhz})) FROM spans"
    assert value(trace, late) <= 4


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(EXAMPLE).encode(),
        "\r\n\r\n".join(["Trace, tile 3", *EXAMPLE, ""]).upper().encode("utf-8-sig"),
        "".join(f'"0x{word}",\n' for word in EXAMPLE).encode("utf-16"),
        (" ".join(EXAMPLE) + "\n").encode(),
        ("0\n" * 50_000 + "\r".join(EXAMPLE)).encode(),
    ],
    ids=["plain", "title", "sheet", "one line", "padded"],
)
def test_every_kind_of_frame_however_the_text_is_saved(decoded, content):
    trace = decoded(content)
    ones = [(1, at, at + 1) for at in (1115, 1216, 1317, 263465)]
    assert [run[2:] for run in runs_of(trace)] == [
        (0, 1005, 1006),
        *ones,
        (2, 1013, 1015),
        (7, 1008, 1014),
    ]
    assert (derived(trace, "aie_window"), notices(trace)) == (
        [("traced", 1000, 262_475)],
        UNEXPLAINED,
    )


def pulses(count, timer=100, module="memory", column=1):
    runs = [(n % 2, timer + 30 * n, timer + 30 * n + 2 + n % 3) for n in range(count)]
    return packets(header(column, 2, module), frames(runs, timer)), runs


def test_damage_loses_only_what_it_touches(decoded):
    (first, runs), (second, _) = pulses(90), pulses(90, column=2)
    whole = runs_of(decoded(written(first + second)))
    spoilt = [list(packet) for packet in first + second]
    spoilt[-3][0] ^= 1 << 16
    trace = decoded(written(spoilt))
    assert runs_of(trace)[:90] == whole[:90] and 90 + 80 < len(runs_of(trace)) < 180
    assert notices(trace)["damaged_word"] == 8
    assert {run[0] for run in runs_of(trace)} == {"1,2", "2,2"}

    spoilt = [list(packet) for packet in first]
    spoilt[2][3] = 0xF9FFFFFF
    trace = decoded(written(spoilt))
    assert len(runs_of(trace)) >= 88 and notices(trace)["damaged_word"] == 1

    for form in ("binary", "xrt", "mlir-aie"):
        trace = decoded(written([*first[:4], first[4][:5]], form)[:-3])
        assert notices(trace)["cut_off"] == 1 and len(runs_of(trace)) > 20
        finished = "SELECT start_ns, start_ns + duration_ns FROM spans WHERE name LIKE 'slot_'"
        assert set(rows(trace, f"{finished} AND NOT unfinished")) <= {run[1:] for run in runs}

    padded = decoded(written([*first[:4], first[4][:5], [0] * 20]))
    assert runs_of(padded) == runs_of(decoded(written([*first[:4], first[4][:5]])))


def test_omitted_zeros_joined_files_and_no_start(decoded):
    some, runs = pulses(40, timer=0)
    without = [[word for word in packet if word] for packet in some]
    assert without != some and notices(trace := decoded(written(without))) == UNEXPLAINED
    assert [run[2:] for run in runs_of(trace)] == sorted(runs)

    length = runs[-1][2] + 3
    assert derived(trace := decoded(written(some * 2)), "aie_window") == [
        ("traced", 0, length),
        ("traced", length, length),
    ]
    assert notices(trace)["joined_run"] == 1

    assert len(runs_of(trace := decoded(written(some[1:])))) > 30
    assert notices(trace)["unaligned_stream"] == 1
    assert len(runs_of(trace := decoded(written(some[1:] + some)))) == 40
    assert notices(trace)["skipped_event"] == 7 * len(some[1:])
    assert "is in unknown mode" in messages(decoded(written(pulses(40, module="core")[0][1:])))


@pytest.mark.parametrize("timer", [5000, 4000])
def test_an_overrun_is_a_hole(decoded, timer):
    """The timer runs on, or was reset when tracing began."""
    first = 1000 if timer == 4000 else 0
    made = [start(first), frame(1, 4100 - first), frame(1, 0), start(timer, overrun=1)]
    trace = decoded(written(packets(header(1, 2), [*made, frame(2, 1), stop(1)])))
    events = "SELECT start_ns, duration_ns, unfinished FROM spans WHERE name LIKE 'slot_'"
    assert rows(trace, events) == [(4100, 2, True), (5001, 1, False)]
    holes = "SELECT start_ns, end_ns FROM notices WHERE kind = 'trace_overrun'"
    assert rows(trace, holes) == [(4102, 5000)]
    trace.save("out.json")
    assert rows(spanloom.open("out.json"), f"{events} ORDER BY 1") == rows(trace, events)


def test_two_bytes_of_repeats_come_in_bounded_batches(write):
    made = [start(0), frame(255, 1), *repeats(1023 * 100), stop(1)]
    batches = reader.read_files(
        [write(written(packets(header(1, 2), made)))], TrackList(), Notices(), {}
    )
    sizes = [len(batch.rows) for batch in batches if batch.table == "spans"]
    assert sum(sizes) == 8 * (1023 * 100 + 1) + 1 and max(sizes) < 200_000


def xrt_run(folder):
    """As XRT sets a tile up: addresses from the core, and times from the memory module."""
    times = [(0, 10), (0, 20), (1, 50), (1, 90), (0, 200)]
    runs = [(slot, at, at + 1) for slot, at in times] + [(2, 30, 45), (3, 5, 25)]
    pcs = [address(slot, pc) for (slot, _), pc in zip(times, [4, 20, 36, 24, 32], strict=True)]
    folder.mkdir()
    (folder / "aie_trace_gmio_0_0.txt").write_bytes(
        written(packets(header(6, 3, "memory"), frames(runs, 0)), "xrt")
    )
    (folder / "aie_trace_gmio_0_1.txt").write_bytes(
        written(packets(header(6, 3), [start(0, mode=1), *pcs, stop(1)]), "xrt")
    )
    core = {
        "traced_events": ["35", "36", *"000000"],
        "BroadcastTraceConfig": {"internal_events_broadcast": [0] * 8 + [35, 36, 26, 75]},
        "PortTraceConfig": {"traced_port_ids": [1, -1], "master_str": ["true", "false"]},
    }
    core["PortTraceConfig"]["names"] = ["", ""]
    tile = {"column": 6, "row": 3, "event_trace_name": "all_stalls_s2mm", "core_trace_config": core}
    tile["memory_trace_config"] = {"traced_events": [115, 116, 117, 118, 0, 0, 0, 0]}
    config = {"EventTraceConfigs": [{"TraceConfig": {"TileTraceConfig": [tile]}}]}
    (folder / "aie_event_runtime_config.json").write_text(json.dumps(config).replace('""', ""))
    return sorted(folder.glob("*.txt"))


def test_the_config_names_slots_and_ports(run, tmp_path):
    done = run("aie", "decode", *xrt_run(tmp_path / "d"), "-o", "o.loom", "--clock-mhz", "1000")
    assert (done.returncode, done.stderr) == (0, "spanloom: wrote o.loom\n")
    trace = spanloom.open("o.loom")
    assert derived(trace, "aie_function") == [
        ("function returning at 0x18", 10, 80),
        ("function returning at 0x24", 20, 30),
        ("function", 200, None),
    ]
    assert {"memory: LOCK_STALL", "memory: PORT_RUNNING_0 (S2MM 1)"} < {
        thread for (thread,) in rows(trace, "SELECT thread FROM tracks")
    }


@needs(shutil.which("g++"), "install g++")
def test_a_program_names_functions(tmp_path):
    paths, release = xrt_run(tmp_path / "d"), tmp_path / "d/Work/aie/6_0/Release"
    release.mkdir(parents=True)
    source = "".join(
        f".globl {name}\n.type {name}, %function\n{name}: .skip 16\n.size {name}, 16\n"
        for name in ("main", "_Z3firPi", "inner")
    )
    command = ["g++", "-c", "-x", "assembler", "-", "-o", release / "6_0"]
    subprocess.run(command, input=source, text=True, check=True)
    decode(paths, tmp_path / "o.loom", Choices())
    names = [row[0] for row in derived(spanloom.open("o.loom"), "aie_function")]
    assert names == ["fir(int*)", "inner", "inner"]
    (release / "6_0").write_bytes(b"\x7fELF")
    decode(paths, tmp_path / "p.loom", Choices())
    assert "6_0: is not an ELF program" in messages(spanloom.open("p.loom"))


def test_timer_samples_give_the_clock_and_the_place(tmp_path):
    paths = xrt_run(tmp_path / "d")

    def packet(time_ns, timer):
        samples = struct.pack("<IQQQII", 777, time_ns - 900, time_ns + 1100, timer, 6, 3)
        samples += struct.pack("<IQQQII", 777, time_ns - 100, time_ns + 100, timer, 6, 3)
        return (struct.pack("<8xI20x", len(samples)) + samples).ljust(256, b"\0")

    head = struct.pack("<80xdI4x", 1250, 256)
    (tmp_path / "d/aie_event_timestamps.bin").write_bytes(
        head + packet(5000, 1000) + packet(5000 + 10**9, 1000 + 2 * 10**9)
    )
    assert derived(spanloom.open(paths[0]), "aie_function")[0][1:] == (8, 64)
    metadata, found = {}, Notices()
    batches = reader.read_files(paths, TrackList(), found, metadata, host_zero_ns=10**12)
    spans = [row for table, batch in batches if table == "spans" for row in batch.to_pylist()]
    (stall,) = (row for row in spans if row["name"] == "LOCK_STALL")
    assert (stall["start_ns"], stall["args"]) == (10**12 + 5000 - 485, '{"cycle":30,"cycles":15}')
    assert (metadata["aie"]["timer_error_ns"], dict(found.counts)) == (100, {})


def test_a_metric_set_gives_tasks_and_the_wait_between_two_edges(decoded):
    runs = [(slot, at, at + 1) for slot, at in [(0, 5), (4, 10), (5, 30), (2, 50)]]
    content = written(packets(header(1, 1, "memory_tile"), frames(runs, 0)))
    trace = decoded(content, metric_sets=["memory=input_channels_stalls"])
    assert derived(trace, "aie_transfer") == [("DMA_S2MM_SEL0_TASK", 5, 45)]
    assert derived(trace, "aie_wait") == [("DMA_S2MM_SEL0_STREAM_STARVATION", 10, 20)]
    assert trace.analysis("tiles")["busy_share"].to_pylist() == [45 / 54]


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        (b"hello\n12\n", [], "w.txt: is not raw AI Engine trace"),
        (b"\n", [], "w.txt: is empty"),
        (None, ["--slots", "a,b,c,d,e,f,g,h,i"], "8 slots, not 9"),
        (None, ["--slots", "memroy=a"], "memory"),
        (None, ["--metrics", "all_stall"], "all_stalls"),
        (None, ["--config", "w.txt"], "w.txt: is not a runtime config"),
        (None, ["--elf", "."], "holds no core_C_R.elf"),
    ],
)
def test_bad_input_is_one_line(run, write, tmp_path, content, flags, said):
    write(content or "\n".join(EXAMPLE), "w.txt")
    done = run("aie", "decode", "w.txt", "-o", "o.loom", *flags)
    assert done.returncode == 1 and said in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.glob("*.loom*"))


def test_other_numbers_are_not_taken_for_words():
    source = random.Random(0)
    for count in (8, 16, 100, 5000):
        for most in (2, 10, 1000, 1 << 32):
            numbers = [source.randrange(most) for _ in range(count)]
            texts = (",".join(map(form.format, numbers)).encode() for form in ("{}", "{:08x}"))
            assert not any(map(is_words, [*texts, struct.pack(f"<{count}I", *numbers)]))


SLOTS = "INSTR_EVENT_0,INSTR_EVENT_1,LOCK_STALL,MEMORY_STALL,PORT_RUNNING_0:in,PORT_RUNNING_1:out"


def pipeline(*tiles):
    """Each has 10 periods of 100 cycles, with a call and then a stall, while a port may run."""
    streams = []
    for column, (stalled, slot, port) in enumerate(tiles):
        runs = [(2, 0, 1000)]  # before the first call, so it does not count
        for at in range(1000, 2000, 100):
            runs += [(0, at, at + 1), (1, at + 100 - stalled, at + 101 - stalled)]
            runs += [(each, at + 101 - stalled, at + 100) for each in (slot, port) if each]
        streams.append(packets(header(column, 2), frames(runs, 0)))
    return written(interleaved(random.Random(0), streams))


@pytest.mark.parametrize(
    ("tiles", "kinds"),
    [
        ([(3, 2, 4), (4, 2, 4)], []),
        ([(3, 2, 4), (60, 2, 4)], ["tile_bottleneck"]),
        ([(50, 2, 4), (60, 2, 4)], ["tile_starved"]),
        ([(50, 2, 5), (60, 2, 4)], ["tile_blocked"]),
        ([(50, 2, None)], ["tile_stalled"]),
        ([(20, 3, None)], ["tile_conflicts"]),
    ],
)
def test_findings_name_the_tile_that_sets_the_pace(decoded, tiles, kinds):
    findings = decoded(pipeline(*tiles), slots=[SLOTS]).analysis("findings").to_pylist()
    assert [(row["kind"], row["device"]) for row in findings] == [
        (kind, "AIE tile 0,2") for kind in kinds
    ]


def test_tiles_are_judged_between_their_calls_and_drawn(decoded, run):
    trace = decoded(pipeline((11, 2, 4), (61, 2, 5)), slots=[SLOTS])
    first = trace.analysis("tiles").to_pylist()[0]
    keys = [
        "calls",
        "window_ns",
        "running_ns",
        "lock_stall_ns",
        "memory_stall_ns",
        "stream_stall_ns",
    ]
    assert [first[key] for key in keys] == [10, 989, 899, 90, 0, None]
    traffic = trace.analysis("tile_traffic").to_pylist()[0]
    assert (traffic["lane"], traffic["active_ns"]) == ("core: PORT_RUNNING_1 (MM2S)", 540)
    shown = run("analyze", trace.name).stdout
    assert "row  2  91  42\ncolumn   0   1\n" in shown and "no device" not in shown
    unnamed = decoded(pipeline((11, 2, 4)))
    assert unnamed.analysis("tiles")["running_ns"].to_pylist() == [None]
    assert unnamed.analysis("remarks")["kind"].to_pylist() == ["no_stalls"]


def verdicts(decoded, *tiles):
    streams = [packets(header(column, 2), frames(runs, 0)) for column, runs in enumerate(tiles)]
    trace = decoded(written(interleaved(random.Random(0), streams)), slots=[SLOTS])
    return [(row["kind"], row["device"]) for row in trace.analysis("findings").to_pylist()]


def test_a_deadlock_is_found_and_a_tile_that_only_sets_up_is_not_blamed(decoded):
    call = [(0, 10, 11), (1, 90, 91)]
    stuck = [*call, (0, 100, 101), (2, 120, 50_000)]
    assert verdicts(decoded, stuck) == [("tile_stuck", "AIE tile 0,2")]
    busy = [
        (n, at + a, at + b)
        for at in range(0, 2000, 100)
        for n, a, b in [(0, 0, 1), (1, 40, 41), (2, 41, 99)]
    ]
    assert verdicts(decoded, call, busy) == [("tile_stalled", "AIE tile 1,2")]


def test_joined_runs_are_judged_as_each_is(decoded):
    once, twice = (
        decoded(pipeline((11, 2, 4)) * n, slots=[SLOTS]).analysis("tiles") for n in (1, 2)
    )
    assert twice["window_ns"][0].as_py() == 2 * 989 and twice["busy_share"] == once["busy_share"]


def test_empty_streams_padding_and_folders(run, write, tmp_path):
    (tmp_path / "d").mkdir()
    full, empty = (
        write("00000000\n" * 9000 + "\n".join(EXAMPLE), "d/trace.txt"),
        write("\n", "e.txt"),
    )
    write("notes", "d/notes.txt")
    assert (
        run("aie", "decode", empty, full, "-o", "o.loom", "--slots", "9,9:core=A").returncode == 0
    )
    assert len(runs_of(spanloom.open("d"))) == 7 == len(runs_of(trace := spanloom.open("o.loom")))
    assert notices(trace) == UNEXPLAINED | {"skipped_file": 1, "absent_tile": 1}
