"""Fuzzers of whole files. Any content must give a refusal of ours, or a valid result."""

import json
import shutil
import struct
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import aie_stream
from fuzz import mutated

import spanloom
from spanloom import SpanloomError

DATA = Path(__file__).with_name("data")
VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    1 << 70,
    1e308,
    float("nan"),
    "",
    "on",
    "\0",
    "\ud800",
    "9" * 5000,
]
VALUES += [
    [],
    {},
    [[]],
    [None],
    {"a": {}},
    "1e999",
    "-1",
    "a b",
    "'",
    "../x",
    "²",
    " " * 9000 + "x",
]


def reshaped(source, value):
    """JSON that is still JSON."""
    if source.random() < 0.03:
        return source.choice(VALUES)
    if isinstance(value, dict):
        return {key: reshaped(source, v) for key, v in value.items() if source.random() > 0.02}
    if isinstance(value, list):
        return [reshaped(source, each) for each in value]
    if isinstance(value, str) and source.random() < 0.05:
        return mutated(source, value.encode()).decode(errors="replace")
    return value


def spoilt(source, value):
    text = json.dumps(reshaped(source, value)).encode()
    return mutated(source, text) if source.random() < 0.3 else text


@contextmanager
def saved(**files):
    """A folder of them; a name's last underscore is its dot."""
    with tempfile.TemporaryDirectory() as folder, suppress(SpanloomError):
        for name, content in files.items():
            Path(folder, ".".join(name.rsplit("_", 1))).write_bytes(content)
        try:
            yield Path(folder)
        except SpanloomError as error:
            assert str(error)
        except BaseException as error:
            error.add_note(repr(files)[:20_000])
            raise


def check_words(path, **options):
    from spanloom.formats.aie.reader import read_files
    from spanloom.formats.tracks import TrackList
    from spanloom.model.notices import Notices

    for count, batch in enumerate(read_files([path], TrackList(), Notices(), {}, **options)):
        if batch.checked().table == "spans" and len(batch.rows):
            assert min(batch.rows["duration_ns"].drop_null().to_pylist()[:99], default=0) >= 0
        if count > 20:
            break


def fuzz_aie(source):
    from spanloom.formats.aie.context import Choices

    some, _ = aie_stream.random_capture(source)
    calls = [aie_stream.address(source.randrange(3), source.getrandbits(18)) for _ in range(30)]
    some += aie_stream.packets(aie_stream.header(0, 2), [aie_stream.start(0, 1), *calls])
    events = "INSTR_CALL,INSTR_RETURN,INSTR_EVENT_0,INSTR_EVENT_1,DMA_0_START_BD,DMA_0_FINISHED_BD"
    for _ in range(10):
        words = [word for packet in some for word in packet]
        for _ in range(source.choice([1, 3, 30])):
            word, at = source.getrandbits(32), source.randrange(len(words))
            others = [[], [0], [word], [word >> 5 | 0xF0000000], [words[at] ^ 1 << word % 32]]
            words[at : at + 1] = source.choice(others) if len(words) > 1 else words
        data = aie_stream.written([words], source.choice(["binary", "xrt", "mlir-aie"]))
        choices = Choices([events, f"memory={events}"], clock_mhz=source.choice([1, 1000, 1800]))
        with saved(w_txt=mutated(source, data) if source.random() < 0.3 else data) as folder:
            check_words(folder / "w.txt", choices=choices)


def fuzz_aie_config(source):
    """And the timer samples."""
    unit = {"traced_events": ["35", 36, 115, 22], "BroadcastTraceConfig": {}}
    unit["BroadcastTraceConfig"]["internal_events_broadcast"] = list(range(20, 36))
    unit["PortTraceConfig"] = {"traced_port_ids": [1], "master_str": ["true"], "names": ["a"]}
    tile = {"column": 0, "row": 2, "event_trace_name": "functions", **unit}
    tile |= {"core_trace_config": unit, "memory_trace_config": unit}
    lists = {f"{kind}TraceConfig": [tile] for kind in ("Tile", "MemTile", "InterfaceTile")}
    config = {"EventTraceConfigs": [{"clock_mhz": "1250", "TraceConfig": lists}]}
    timers = bytearray(struct.pack("<80xdI4x", 1250, 68))
    for at in (10, 10**12):
        timers += struct.pack("<8xI20xIQQQII", 36, 777, at, at + 9, at, 0, 2)
    for _ in range(source.choice([0, 2, 9])):
        timers[source.randrange(80, len(timers))] = source.choice([0, 127, 255, 15])
    with saved(
        w_txt=aie_stream.written(aie_stream.random_capture(source)[0]),
        aie_event_runtime_config_json=spoilt(source, config),
        aie_event_timestamps_bin=mutated(source, timers) if source.random() < 0.2 else timers,
    ) as folder:
        check_words(folder / "w.txt", host_zero_ns=10**15)


def fuzz_armnn_json(source):
    from spanloom.formats.armnn.profiler import read_profile
    from spanloom.formats.stream import Stream
    from spanloom.model.notices import Notices

    measured = {"type": "Measurement", "raw": [1.5, 20.25], "unit": "us"}
    event = {f"Wall clock time ({end})_#1": measured for end in ("Start", "Stop")}
    event |= {"type": "Event", "GUID": "7", "kernel_#2": measured}
    report = {"ArmNN": {"inference_measurements_#1": event | {"Execute_#2": event}}}
    with saved(p_json=spoilt(source, report)) as folder, (folder / "p.json").open("rb") as file:
        assert all(batch.checked() for batch in read_profile(Stream(file), "p", Notices()))


def fuzz_ini(source):
    from spanloom.aie.arrays import array_of
    from spanloom.aie.check import Design, Report

    text = b"""[Debug]\naie_trace = true\ndevice_trace=fine\ntrace_buffer_size=8M\n# note
        continuous_trace=1\n[AIE_trace_settings]\nbuffer_size=16M\nreuse_buffer=true
        tile_based_aie_tile_metrics=all:functions;{4,1}:{6,2}:all_stalls;{1,1}:off:0:1
        graph_based_memory_tile_metrics=g:all:input_channels:0\nstart_time=1.5us
        tile_based_interface_tile_metrics=3:5:input_ports\nbuffer_offload_interval_us=50
        [Emulation]\ndebug_mode=batch\n"""
    with saved(xrt_ini=(data := mutated(source, mutated(source, text)))):
        report = Report(data, Design(source.choice([None, array_of("vek280")]), None, None))
        assert all(problem.effect for problem in report.problems)


def fuzz_settings(source):
    """Job files, ours and Ascend's; msprof's slicing config; and what `npu-smi` prints."""
    from test_ascend import TRAINING_CARD

    from spanloom.backends.npu_smi import parse
    from spanloom.export.policy import read_config
    from spanloom.recorder.settings import read_job

    ours = {"command": ["a", 1], "output": "o", "items": ["torch"], "without": "host"}
    ours |= {"options": {"torch": {"shapes": True}}, "counters": "a*", "period": "5ms"}
    ours |= {"buffer_size": "1M", "keep": "10s", "steps": [1, 5], "delay": 1, "duration": "2min"}
    ours |= {"environment": {"A": "b"}, "when_full": "drop", "toggle_signal": "USR1", "paused": 1}
    theirs = {"app": "a", "app_dir": "/d", "app_env": "A=b;C=d", "app_parameters": "-x 'y'"}
    theirs |= {"ddr_profiling": "on", "ddr_profiling_events": "read,write", "deviceid": "0,1"}
    theirs |= {"ai_core_profiling_events": "0x8", "umode": "MIND", "peripheral_profiling": "nic"}
    with saved(job_json=spoilt(source, source.choice([ours, theirs]))) as folder:
        assert isinstance(read_job(folder / "job.json").chosen_items, list)
    slicing = {"slice_switch": "on", "slice_file_size(MB)": 200, "strategy": 1}
    with saved(slice_json=spoilt(source, slicing)) as folder:
        assert read_config(folder / "slice.json").strategy in (None, 0, 1)
    figures = parse(mutated(source, TRAINING_CARD.encode()).decode(errors="replace"))
    assert all(value >= 0 for *_, value in figures)


def fuzz_store(source):
    """Manifests, parts and journals."""
    original = source.choice(sorted(DATA.glob("*.loom")))
    victim = source.choice([original / "manifest.json", source.choice(sorted(original.iterdir()))])
    content = victim.read_bytes()
    is_json = victim.suffix == ".json"
    content = spoilt(source, json.loads(content)) if is_json else mutated(source, content)
    with saved(**{victim.name + "_new": content}) as folder:
        shutil.copytree(original, folder / "t.loom")
        (folder / f"{victim.name}.new").replace(folder / "t.loom" / victim.name)
        with spanloom.open(folder / "t.loom") as trace:
            assert trace.sql("SELECT count(*) FROM spans, tracks").num_rows == 1
            assert isinstance(trace.metadata, dict) and isinstance(trace.notices(), list)
