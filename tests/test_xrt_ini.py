"""Reading and checking xrt.ini."""

import ctypes.util
import json
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import needs

from spanloom.aie import ini, keys, selections, values
from spanloom.aie.arrays import array_of
from spanloom.aie.check import Design, Report

GOOD = """\
# Every kind of trace
[Debug]
aie_trace = true
native_xrt_trace=1
device_trace="fine"
stall_trace=all
trace_buffer_size = 32 m
continuous_trace=true
trace_file_dump_interval_s=1

[AIE_trace_settings] ; a comment is harmless here
  reuse_buffer = true
  periodic_offload = true
  buffer_offload_interval_us = 100
  buffer_size = 16M
  graph_based_aie_tile_metrics = all:all:functions; top.fir:taps[0]:all_dma;
  tile_based_aie_tile_metrics = {4,1}:{6,2}:all_stalls; 5, 1:off
  tile_based_memory_tile_metrics = all:input_channels:0:5
  tile_based_interface_tile_metrics = all:mm2s_ports; 2:10:output_ports_stalls:1; 3:input_ports:1

[AIE_profile_settings]
tile_based_aie_metrics = all:heat_map; {1,1}:stalls
tile_based_interface_tile_metrics = all:output_throughputs

[Emulation]
debug_mode=Batch
print_infos_in_console=false

[Runtime]
ert=false
"""
TRACING = "[Debug]\naie_trace=true\n[AIE_trace_settings]\n"
SELECTED = TRACING + "tile_based_aie_tile_metrics=all:functions\n"
ENGINES = TRACING + "tile_based_aie_tile_metrics="
GRAPHS = TRACING + "graph_based_aie_tile_metrics="
DEVICE = "[Debug]\ndevice_trace=fine\n"
DROPPED = "ignores the whole file"


def report(text, **design):
    return Report(text if isinstance(text, bytes) else text.encode(), Design(**design))


def test_a_good_file_draws_no_word(run, write):
    write(GOOD, "xrt.ini")
    result = run("aie", "check", "--device", "vek280", "--port", "plio", "--streams", "2")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "xrt.ini: no problems in 20 settings\n"


@pytest.mark.parametrize(
    ("text", "line", "effect", "fix"),
    [
        ("\ufeff" + DEVICE, 1, DROPPED, "without BOM"),
        ("\ufeff# a=b\n" + DEVICE, 1, "ignores this line", "without BOM"),
        (DEVICE.encode("utf-16"), 1, "UTF-16", "UTF-8"),
        (DEVICE.replace("\n", "\r"), 1, "lone CR", "LF"),
        (DEVICE + "device_trace=off", 3, "already set on line 2", "Keep one"),
        (DEVICE + "[Debug]\nlop_trace=true", 3, "already starts on line 1", "Move"),
        (DEVICE + "// note", 3, DROPPED, "#"),
        (DEVICE + "lop_trace: true", 3, DROPPED, "key = value"),
        (DEVICE + "=true", 3, DROPPED, "Name the key"),
        ("[Debug\nlop_trace=true", 1, DROPPED, "bracket"),
        ("[Debug] lop_trace=true", 1, "follows a section", "own"),
        ("lop_trace=true\n", 1, "above the first section", "[Debug]"),
        ("[debug]\nlop_trace=true", 1, "letter case", "Write [Debug]"),
        (SELECTED.replace("AIE_trace", "aie_trace"), 3, "letter case", "[AIE_trace_settings]"),
        (SELECTED.replace("aie_trace=", "AIE_Trace="), 2, "letter case", "Write aie_trace"),
        (SELECTED.replace("=true", "=True"), 2, "uses false", "Write true"),
        (SELECTED.replace("=true", "=true # on"), 2, "uses false", "own"),
        (SELECTED.replace("=true", "=false"), 2, "ignores all of", "aie_trace=true"),
        (SELECTED.replace("aie_trace=true", ""), 4, "ignores all of", "aie_trace=true"),
        (TRACING, 2, "traces nothing", "all:functions"),
        ("[Debug]\nnative_xrt_trace=yes", 2, "uses false", "Write true"),
        ('[Debug]\nnative_xrt_trace="true"', 2, "uses false", "Write true"),
        ("[Debug]\nnative_trace=true", 2, "no such key", "Write native_xrt_trace"),
        ("[Debug]\nbananas=true", 2, "no such key", "Remove"),
        ("[Runtime]\nnative_xrt_trace=true", 2, "under [Runtime]", "under [Debug]"),
        ("[Debug]\ndevice_trace=false", 2, "traces as for fine", "Write off"),
        ("[Debug]\ndevice_trace=Coarse", 2, "traces as for fine", "Write coarse"),
        ("[Debug]\ndata_transfer_trace=fine\nstall_trace=all", 2, "retired", "device_trace"),
        ("[Debug]\nstall_trace=all", 2, "device_trace is off", "device_trace=fine"),
        ("[Debug]\ntrace_buffer_size=8M", 2, "device_trace is off", "device_trace=fine"),
        ("[Debug]\nnative_xrt_trace=1\ncontinuous_trace=1", 3, "only device and", "device_trace"),
        ("[Debug]\nprofiling_directory=/out", 2, "absolute", "relative"),
        (DEVICE + "trace_buffer_size=16MB", 3, "uses 1M", "Write 16M"),
        (DEVICE + "trace_buffer_size=1.5G", 3, "uses 1M", "Write 1536M"),
        (DEVICE + "trace_buffer_size=4G", 3, "0xffffefff", "4095M"),
        (DEVICE + "trace_buffer_size=16", 3, "raises to 8K", "8K"),
        (DEVICE + "trace_buffer_size=16M ; why", 3, "uses 1M", "own"),
        (DEVICE + "trace_file_dump_interval_s=1", 3, "continuous_trace is off", "=true"),
        (SELECTED + "buffer_size=0x100000", 5, "uses 1M", "such as 16M"),
        (SELECTED + "buffer_offload_interval_us=2ms", 5, "uses 100", "Write 2000"),
        (SELECTED + "buffer_offload_interval_us=0x10", 5, "uses 100", "Write 16"),
        (SELECTED + "buffer_offload_interval_us=-1", 5, "4294967295", "whole number"),
        (SELECTED + "buffer_offload_interval_us=9\nperiodic_offload=0", 5, "is off", "=true"),
        (SELECTED + "reuse_buffer=true\nperiodic_offload=false", 5, "is off", "=true"),
        (SELECTED + "reuse_buffer=true\nperiodic_offload=no", 6, "uses true", "Write false"),
        (SELECTED + "file_dump_interval_s=0", 5, "raises", "Write 1"),
        (SELECTED + "start_iteration=4", 5, "start_type is time", "start_type=iteration"),
        (SELECTED + "start_time=1min", 5, "at once", "cycles"),
        ("[Emulation]\ndebug_mode=true", 2, "no waveform", "Write batch"),
        ("[Emulation]\nlaunch_waveform=gui", 2, "retired", "debug_mode"),
        ("[Emulation]\ndebug-mode=gui", 2, "no such key", "debug_mode"),
        ("[Debug]\ndebug_mode=batch", 2, "under [Debug]", "under [Emulation]"),
        (ENGINES + "all:all:all_stalls", 4, "traces functions", "Write all:all_stalls"),
        (ENGINES + "g:k:all_stalls", 4, "names a graph", "graph_based_aie_tile_metrics"),
        (ENGINES + "all:s2mm_channels_stall", 4, "traces functions", "s2mm_channels_stalls"),
        (ENGINES + "all:functions_all_stalls", 4, "traces functions", "Write all:all_stalls"),
        (ENGINES + "all:all_stals", 4, "traces functions", "did you mean all_stalls?"),
        (ENGINES + "all:all_stalls # why", 4, "traces functions", "own"),
        (ENGINES + "all:all_stalls ; see this", 4, "comment", "own"),
        (ENGINES + "all:all_stalls, {1,1}:off", 4, "comma", ";"),
        (ENGINES + "all_stalls", 4, "skips it", "all:SET"),
        (ENGINES + "{6,1}:{4,2}:all_dma", 4, "backwards", "{4,1}:{6,2}:all_dma"),
        (GRAPHS + "all:functions", 4, "takes 'functions' for one", "Write all:all:functions"),
        (GRAPHS + "ALL:all:functions", 4, "another case", "Write all"),
        (GRAPHS + "{1,1}:functions", 4, "names tiles", "tile_based_aie_tile_metrics"),
    ],
)
def test_a_slip_is_named_once_with_its_effect_and_fix(text, line, effect, fix):
    (problem,) = report(text).problems
    assert problem.line == line
    assert effect in problem.effect
    assert fix in problem.fix


@pytest.mark.parametrize(
    ("setting", "design", "effect"),
    [
        ("reuse_buffer=true", {"port": "gmio"}, "turns it off on GMIO"),
        ("buffer_size=32K", {"streams": 16}, "leaves them none"),
        ("tile_based_memory_tile_metrics=all:s2mm_channels", {"array": "aie"}, "no memory tiles"),
        ("tile_based_memory_tile_metrics={0,2}:off", {"array": "aie-ml"}, "leaves the array"),
        ("tile_based_interface_tile_metrics=all:uc_dma", {"array": "aie-ml"}, "input_ports"),
    ],
)
def test_knowing_the_design_finds_more(setting, design, effect):
    assert not report(SELECTED + setting).problems
    design = {k: array_of(v) if k == "array" else v for k, v in design.items()}
    (problem,) = report(SELECTED + setting, **design).problems
    assert problem.line == 5
    assert effect in problem.effect


@pytest.mark.parametrize(
    ("text", "effect"),
    [
        (GOOD.replace("\n", "\r\n"), "CRLF"),
        (SELECTED + "reuse_buffer=true\nbuffer_size=1M", "overrun"),
        (SELECTED + "graph_based_aie_tile_metrics=g:k:all_dma", "'g:k:all_dma' selects nothing"),
    ],
)
def test_what_is_only_worth_knowing_is_a_note(text, effect):
    found = report(text)
    assert not found.problems
    assert [effect in note.effect for note in found.notes] == [True]


def test_the_command_names_file_line_and_key(run, write):
    write("[Debug]\r\nlop_trace=on\r\n\x1b[31m=1\r\n", "a.ini")
    result = run("aie", "check", "a.ini")
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "a.ini:2: lop_trace: XRT does not take 'on' for a boolean, and uses false. Write true",
        "a.ini:3: \\x1b[31m: XRT knows no such key, and ignores it. Remove it",
    ]
    assert "CRLF" in result.stderr
    rows = json.loads(run("aie", "check", "a.ini", "--format", "json").stdout)
    assert [(row["file"], row["line"], row["fix"]) for row in rows] == [
        ("a.ini", 2, "Write true"),
        ("a.ini", 3, "Remove it"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"\0ELF", "not UTF-8"), (b"#" * 70000, "over")]
)
def test_another_kind_of_file_gets_one_line(run, write, content, cause):
    if content:
        write(content, "xrt.ini")
    result = run("aie", "check")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith(f"spanloom: xrt.ini: {cause}")


def test_real_files_draw_exactly_their_known_findings(corpus):
    folder = corpus / "amd" / "xrt"
    expected = json.loads((folder / "expected.json").read_text())["ini_findings"]
    found = [
        (f"ini/{path.name}", problem.line, problem.key)
        for path in sorted(folder.glob("ini/*.ini"))
        for problem in report(path.read_bytes()).problems
    ]
    assert found == [(each["file"], each["line"], each["key"]) for each in expected]


PIECES = ["all", "off", "functions", "g", "{1,2}", "7", "-", ".", "e", "M", "ms", "true", "nan"]
PIECES += [*':::;,#" \r\xa0\u0663', "9" * 30]


@given(
    st.sampled_from([(s, k) for s in keys.SECTIONS for k in keys.SECTIONS[s]])
    | st.tuples(st.just(keys.TRACE), st.sampled_from(list(selections.KEYS))),
    st.lists(st.lists(st.sampled_from(PIECES), max_size=7).map("".join), min_size=20),
)
def test_any_value_is_judged_and_each_suggested_value_is_good(place, written):
    section, key = place
    read, default = keys.SECTIONS[section][key]
    for value in written:
        for problem in report(f"[{section}]\n{key}={value}").problems:
            assert problem.line >= 2
        try:
            read(value, default)
        except values.Misread as misread:
            assert misread.meant is None or read(misread.meant, default) == misread.meant


def test_written_text_reads_back():
    settings = ini.read(GOOD.encode()).values
    assert ini.read(ini.text_of(settings).encode()).values == settings
    with pytest.raises(ValueError, match="cannot hold"):
        ini.text_of({("Debug", "profiling_directory"): "a\nlop_trace=true"})


# XRT reads its file once in a process, so each file gets a fork.
ASK_XRT = """
import ctypes, os, sys
for path in sys.argv[2:]:
    if not os.fork():
        os.environ["XRT_INI_PATH"] = path
        xrt = ctypes.CDLL(sys.argv[1])
        flag = xrt._ZN8xrt_core6config6detail14get_bool_valueEPKcb
        number = xrt._ZN8xrt_core6config6detail14get_uint_valueEPKcj
        flag.restype, number.restype = ctypes.c_bool, ctypes.c_uint
        print(flag(b"Debug.flag", False), number(b"Debug.number", 5), flush=True)
        os._exit(0)
    os.wait()
"""
XRT = ctypes.util.find_library("xrt_coreutil")


def random_file(rng):
    flag = rng.choice(["true", "1", "+01", "True", '"true"', "true # a", "yes", "0", "\ttrue\f"])
    number = rng.choice(["7", "+7", "07", "7s", "1.5", "0x10", "", "4294967295", "4294967296"])
    lines = ["[Debug]", f"flag = {flag}", f" number={number}"]
    extras = ["[Debug]", "[ Debug ] x", "[debug]", "[Other]", "[Other", "[]", "a=1", "Debug=1"]
    extras += ["# a", " ; a", "", "// a", "=1", "flag=true", "Flag=true", "a=\xff", "a=1\rb"]
    for extra in rng.choices(extras, k=rng.randrange(4)):
        lines.insert(rng.randrange(len(lines) + 1), extra)
    mark = b"\xef\xbb\xbf" if rng.random() < 0.15 else b""
    return mark + rng.choice(["\n", "\r\n"]).join(lines).encode("latin-1")


@needs(XRT, "install libxrt-dev")
def test_real_xrt_reads_random_files_as_we_do(write):
    def understood(settings, key, read, default):
        try:
            return read(settings.get(("Debug", key), default), default)
        except values.Misread:
            return default

    rng = random.Random(0)
    paths = [write(random_file(rng)) for _ in range(150)]
    asked = subprocess.run(
        [sys.executable, "-S", "-c", ASK_XRT, XRT, *paths], capture_output=True, text=True
    )
    dropped = 0
    for path, answer in zip(paths, asked.stdout.lower().splitlines(), strict=True):
        parsed = ini.read(path.read_bytes())
        dropped += bool(parsed.dropped)
        flag = understood(parsed.values, "flag", values.boolean, "false")
        number = understood(parsed.values, "number", values.integer(), "5")
        assert answer == f"{flag} {number}", path.read_bytes()
    assert 0 < dropped == asked.stderr.count("\n") < len(paths)
