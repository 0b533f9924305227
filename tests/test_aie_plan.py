"""Metric sets, tile selections and `spanloom aie plan`."""

import csv
import json
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from spanloom.aie import ini, metrics, wishes
from spanloom.aie.arrays import array_of
from spanloom.aie.check import Design, Report
from spanloom.cli.aie import aie

MANUAL = {
    "aie": "functions partial_stalls all_stalls all_dma all_stalls_dma all_stalls_s2mm "
    "all_stalls_mm2s s2mm_channels mm2s_channels s2mm_channels_stall mm2s_channels_stall",
    "interface": "input_ports input_port_stalls input_port_details output_port output_port_stalls "
    "output_port_details input_output_ports input_output_ports_stalls",
    "memory": "s2mm_channels s2mm_channels_stalls mm2s_channels mm2s_channels_stalls "
    "memory_conflicts1 memory_conflicts2",
}
OPTIONS = {"aie": "--tiles", "memory": "--memory-tiles", "interface": "--interface-tiles"}


def attempt(*arguments):
    return CliRunner().invoke(aie, ["plan", *arguments], catch_exceptions=False)


def plan(flags="", *more):
    result = attempt("--dry-run", "--format", "json", *shlex.split(flags), *more)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def keys_of(planned):
    return {key: value for (_, key), value in ini.read(planned["xrt_ini"].encode()).values.items()}


def sets_at(planned, kind="aie"):
    tiles = (tile for tile in planned["tiles"] if tile["tile_kind"] == kind)
    return {(tile["column"], tile["row"]): tile["metric_set"] for tile in tiles}


def test_slots_and_event_numbers_equal_the_table_drawn_from_xrt(corpus):
    table = corpus.parent / "reference" / "aie-events.csv"
    if not table.exists():
        pytest.skip(f"there is no {table}")
    slots = defaultdict(lambda: [""] * 8)
    for row in csv.DictReader(table.read_text().splitlines()):
        generation, event = row["generation"], row["event"]
        unit = generation, row["tile_kind"], row["module"], row["metric_set"]
        slots[unit][int(row["slot"])] = event
        assert (
            metrics.event_name(generation, row["event_module"], int(row["event_number"])) == event
        )
    ours = {
        (generation, kind, module, name): list(found)
        for generation in metrics.GENERATIONS
        for kind, modules in metrics.MODULES.items()
        for module in modules
        for name in metrics.sets_of(generation, kind)
        if any(found := metrics.slots_of(generation, kind, module, name))
    }
    assert ours == slots


def test_the_first_generation_gives_its_last_slot_to_a_heartbeat():
    first, second = (
        metrics.slots_of(generation, "aie", "memory", "all_stalls_s2mm")
        for generation in ("aie", "aie-ml")
    )
    assert first[:7] == second[:7]
    assert (first[7], second[7]) == ("PERF_CNT_0", "CASCADE_STALL")
    assert metrics.slots_of("aie", "aie", "core", "execution") == ("",) * 8
    assert metrics.event_name("aie-ml", "core", 26) == "LOCK_STALL"
    assert metrics.event_name("aie-ml", "core", 0) is None


@pytest.mark.parametrize("kind", MANUAL)
def test_every_set_in_the_manual_is_written_as_xrt_spells_it(kind):
    written = [
        keys_of(plan(f"--device vek385 {OPTIONS[kind]} {name}"))[f"tile_based_{kind}_tile_metrics"]
        for name in MANUAL[kind].split()
    ]
    known = metrics.sets_of("aie-ml-v2", kind)
    assert written == [f"all:{name}" for name in known if not name.startswith(("uc_", "execution"))]
    assert {each["metric_set"] for each in plan("--device vek385 --list-sets")} >= set(known)


def test_the_manuals_example(run):
    selection = "all:functions; {4,1}:{6,2}:all_stalls"
    flags = "--streams 8 --buffer-size 8M --graph mygraph --event-rate 1M"
    result = run("aie", "plan", "--tiles", selection, *flags.split())
    assert (result.returncode, result.stderr) == (0, "spanloom: wrote xrt.ini\n")
    lines = [line.strip() for line in result.stdout.splitlines()]
    assert (
        "v++ -c --mode aie --event-trace=runtime --event-trace-port=gmio --num-trace-streams=8 "
        "--xlopt=0"
    ) in lines
    assert (
        "aietrace start -graphs mygraph -work-dir ./Work -link-summary xsa.link_summary "
        f'-base-address 0x900000000 -depth 0x800000 -tile-based-aie-tile-metrics "{selection}"'
    ) in lines
    assert [line[:14] for line in lines if "AAAAB" in line] == ["2  AAAAB BBAAA", "1  AAAAB BBAAA"]
    assert "B  all_stalls, on 6 AI Engine tiles" in lines
    assert "5=LOCK_STALL" in result.stdout
    assert "lasts 1.84 s" in result.stdout  # 8 MiB, 28 bytes of each 32, 4 bytes an event
    assert f"tile_based_aie_tile_metrics={selection}\n" in Path("xrt.ini").read_text()
    assert run("aie", "check").returncode == 0


def test_precedence_does_not_depend_on_the_order_written():
    entries = ["{1,1}:off", "2,1:all_dma", "{0,0}:{2,1}:all_stalls", "all:partial_stalls"]
    entries.append("all:all:functions")
    for ordered in (entries, entries[::-1]):
        planned = plan("--columns 4 --rows 2 --tiles", ";".join(ordered))
        assert sets_at(planned) == {
            **dict.fromkeys([(0, 0), (1, 0), (2, 0), (0, 1)], "all_stalls"),
            **dict.fromkeys([(3, 0), (3, 1)], "partial_stalls"),
            (2, 1): "all_dma",
        }
        assert keys_of(planned)["graph_based_aie_tile_metrics"] == "all:all:functions"
        assert "'all:all:functions' selects nothing" in planned["notes"][0]
    assert sets_at(plan("--tiles 1,1:functions --tiles 1,1:all_dma")) == {(1, 1): "all_dma"}


def test_plain_words_never_override_the_users_own_selection():
    planned = plan("--see functions --tiles g:fir:all_stalls")
    selection = keys_of(planned)["graph_based_aie_tile_metrics"]
    assert selection == "all:all:functions; g:fir:all_stalls"
    assert [each["metric_set"] for each in planned["metric_sets"]] == ["functions", "all_stalls"]
    assert "-graphs g " in planned["xsdb"][3]


@pytest.mark.parametrize(
    ("words", "kind", "name", "tiles"),
    [
        ("functions", "aie", "functions", 304),
        ("Functions,stalls", "aie", "all_stalls", 304),
        ("dma-in,dma-out", "aie", "all_dma", 304),
        ("dma-out", "aie", "mm2s_channels", 304),
        ("stalls,dma", "aie", "all_stalls_dma", 304),
        ("stalls,dma-in", "aie", "all_stalls_s2mm", 304),
        ("memory-out", "memory", "mm2s_channels_stalls", 76),
        ("ports,port-stalls", "interface", "input_output_ports_stalls", 38),
    ],
)
def test_plain_words_choose_a_set(words, kind, name, tiles):
    planned = plan(f"--device aie-ml --see {words}")
    assert [(t["tile_kind"], t["metric_set"]) for t in planned["tiles"]] == [(kind, name)] * tiles


def test_programmable_logic_and_hsdp():
    planned = plan(
        "--see stalls,pl-data,pl-internals --profile-stall k:k_1 --profile-exec all:all:counters "
        "--trace-memory DDR[1] --trace-buffer-size 64MB --hsdp --start iteration:3"
    )
    assert "--event-trace-port=plio" in planned["build"]["compile_graph"]
    assert planned["build"]["compile_graph"].endswith("--graph-iterator-event")
    assert planned["build"]["compile_kernels"] == "v++ -c -g --profile.stall k:k_1"
    assert planned["build"]["link"] == (
        "v++ -l -g --profile.data all:all:all --profile.stall k:k_1 --profile.exec "
        "all:all:counters --profile.trace_memory 'DDR[1]' --profile.aie_trace_offload=HSDP"
    )
    expected = {"device_trace": "fine", "stall_trace": "all", "trace_buffer_size": "64M"}
    expected |= {"continuous_trace": "true", "debug_mode": "batch", "start_iteration": "3"}
    assert keys_of(planned).items() >= expected.items()
    assert keys_of(plan("--see host --profile-exec k:all:counters")) == {
        "native_xrt_trace": "true",
        "device_counters": "true",
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--hsdp --port gmio", "--hsdp needs --port plio"),
        ("--reuse-buffer --port gmio", "--reuse-buffer needs --port plio"),
        ("--reuse-buffer --no-periodic-offload", "needs periodic offload"),
        ("--offload-interval-us 5 --no-periodic-offload", "needs periodic offload"),
        ("--streams 17", "1<=x<=16"),
        ("--streams 16 --buffer-size 8K", "64K or more"),
        ("--buffer-size 4G", "4095M"),
        ("--event-rate 0", "events a second"),
        ("--see host --streams 2", "--streams needs AI Engine trace"),
        ("--see stals", "did you mean stalls?"),
        ("--see memory-in", "no memory tiles"),
        ("--device vek280 --see memory-in,memory-out", "eight slots"),
        ("--trace-buffer-size 1M", "needs a trace of programmable logic"),
        ("--see pl --trace-memory FIFO:8K --trace-buffer-size 1M", "needs a memory bank"),
        ("--see pl --trace-memory FIFO", "FIFO:SIZE"),
        ("--profile-data all:all", "KERNEL:CU:PORT"),
        ("--profile-exec 'k:$(x)'", "KERNEL:CU"),
        ("--start soon", "iteration:N"),
        ("--tiles all:s2mm_channels_stall", "needs generation aie-ml or aie-ml-v2"),
        ("--tiles all:input_ports", "is for interface tiles"),
        ("--tiles g:functions", "Write g:all:functions"),
        ("--tiles {50,0}:functions", "columns 0 to 49 and rows 0 to 7"),
        ("--device vek385 --tiles {0,4}:functions", "columns 0 to 35 and rows 0 to 3"),
        ("--tiles {6,2}:{4,1}:functions", "backwards"),
        ("--tiles ';'", "empty"),
        ("--tiles g//:k:functions", "not a selection"),
        ("--tiles all:off", "nothing would be traced"),
        ("--device vek280 --memory-tiles all:s2mm_channels:6", "0 to 5"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_written(flags, cause):
    result = attempt(*shlex.split(flags))
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not Path("xrt.ini").exists()


def test_an_existing_file_is_never_changed(run):
    assert attempt().exit_code == attempt().exit_code == 0
    before = Path("xrt.ini").read_bytes()
    result = run("aie", "plan", "--see", "dma")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("spanloom: xrt.ini: already exists")
    assert Path("xrt.ini").read_bytes() == before == attempt("-o", "-").stdout_bytes


def test_names_stay_text_in_tcl():
    folder = 'my "W" [exit] $x {\\\n'
    start = plan("--tiles g:k[0]:functions --work-dir", folder)["xsdb"][3]
    assert r'-work-dir "my \"W\" \[exit\] \$x {\\\u000a"' in start
    assert start.endswith(r'"g:k\[0\]:functions"')
    if shutil.which("tclsh"):
        script = "proc aietrace args {puts -nonewline [lindex $args 4]}\n" + start + "\n"
        assert subprocess.check_output("tclsh", input=script, text=True) == folder


def selection_of(kind):
    place = st.integers(0, 5).map(str)
    if kind != "interface":
        place = st.builds("{{{},{}}}".format, place, st.integers(0, 1))
    where = st.sampled_from(["all", "all:all", "g:all", "all:k", "g.sub:k[1]"]) | place
    where |= st.lists(place, min_size=2, max_size=2).map(sorted).map(":".join)
    name = st.sampled_from([*MANUAL[kind].split(), "off"])
    entry = st.builds("{}:{}{}".format, where, name, st.sampled_from(["", ":1", ":0:1"]))
    return st.lists(entry, min_size=1, max_size=4).map(" ; ".join)


CHOICES = {option: selection_of(kind) for kind, option in OPTIONS.items()} | {
    "--see": st.lists(st.sampled_from(list(wishes.WORDS)), max_size=4).map(",".join),
    "--port": st.sampled_from(["gmio", "plio"]),
    "--streams": st.integers(1, 16).map(str),
    "--buffer-size": st.sampled_from(["8K", "70001", "1.5G", "16MB"]),
    "--trace-buffer-size": st.sampled_from(["8K", "4095M"]),
    "--offload-interval-us": st.sampled_from(["1", "5000"]),
    "--start": st.sampled_from(["0", "1.5 ms", '"2s"', "iteration:2", "kernel_event0"]),
    "--profile-stall": st.sampled_from(["all:all", "k:cu:counters"]),
    **dict.fromkeys(["--hsdp", "--reuse-buffer"], st.none()),
    **dict.fromkeys(["--no-periodic-offload", "--no-continuous"], st.none()),
}


@settings(max_examples=300)
@given(st.sampled_from(metrics.GENERATIONS), st.data())
def test_whatever_is_planned_passes_the_check(generation, data):
    flags = ["--dry-run", "--device", generation]
    for option in data.draw(st.lists(st.sampled_from(list(CHOICES)), unique=True, max_size=5)):
        flags += [option] if (value := data.draw(CHOICES[option])) is None else [option, value]
    if (shown := attempt(*flags)).exit_code:
        assert (shown.exit_code, shown.stdout) == (2, "")
        return
    planned = plan("", *flags)
    port = "plio" if "port=plio" in shown.stdout else "gmio"
    design = Design(array_of(generation), port, planned.get("buffer", {}).get("streams"))
    assert Report(planned["xrt_ini"].encode(), design).problems == []
    assert all(line in shown.stdout for line in planned["xrt_ini"].splitlines())
