"""The sections and keys of `xrt.ini`, with the type and default of each."""

from typing import NamedTuple

from spanloom.aie import selections
from spanloom.aie.values import Reader, boolean, choice, integer, size, start_time, text

DEBUG, TRACE, EMULATION = "Debug", "AIE_trace_settings", "Emulation"


class Key(NamedTuple):
    read: Reader
    default: str = ""


def _each(key: Key, names: str) -> dict[str, Key]:
    return dict.fromkeys(names.split(), key)


_OFF, _ON, _TEXT = Key(boolean, "false"), Key(boolean, "true"), Key(text)
_DEVICE_TRACE = choice("off", "fine", "coarse", "accel", otherwise="traces as for fine", on="fine")
_STALL_TRACE = choice(
    "off", "memory", "dataflow", "pipe", "all", otherwise="traces no stalls", on="all"
)
_DEBUG_MODE = choice(
    "off", "batch", "gui", "gdb", otherwise="records no waveform", on="batch", any_case=True
)
_START_TYPE = choice("time", "iteration", "kernel_event0", otherwise="starts at once")

SECTIONS: dict[str, dict[str, Key]] = {
    DEBUG: {
        **_each(_OFF, "native_xrt_trace opencl_trace lop_trace xrt_trace host_trace"),
        **_each(_OFF, "device_counters continuous_trace power_profile noc_profile"),
        **_each(_OFF, "aie_trace aie_profile aie_status aie_debug aie_halt aie_pc aie_dtrace"),
        **_each(_OFF, "ml_timeline vitis_ai_profile pl_deadlock_detection sc_profile profile_api"),
        **_each(_OFF, "profile app_debug xocl_debug xrt_debug container"),
        **_each(_TEXT, "profiling_directory profile_settings profiling_runtime_config xdp_mode"),
        **_each(_TEXT, "xocl_log xocl_event_begin xocl_event_end sdx_server_port"),
        **_each(_TEXT, "dtrace_lib_path dtrace_control_file_path"),
        **_each(Key(integer("ms"), "20"), "power_profile_interval_ms noc_profile_interval_ms"),
        "aie_status_interval_us": Key(integer("us"), "1000"),
        "device_trace": Key(_DEVICE_TRACE, "off"),
        "stall_trace": Key(_STALL_TRACE, "off"),
        "trace_buffer_size": Key(size, "1M"),
        "trace_buffer_offload_interval_ms": Key(integer("ms"), "10"),
        "trace_file_dump_interval_s": Key(integer("s"), "5"),
    },
    TRACE: {
        **dict.fromkeys(selections.KEYS, _TEXT),
        **_each(_ON, "periodic_offload enable_system_timeline trace_start_broadcast"),
        **_each(_OFF, "reuse_buffer config_one_partition"),
        **_each(_TEXT, "end_type counter_scheme"),
        "buffer_size": Key(size, "8M"),
        "buffer_offload_interval_us": Key(integer("us"), "100"),
        "file_dump_interval_s": Key(integer("s", least=1), "5"),
        "poll_timers_interval_us": Key(integer("us"), "50"),
        "max_timer_samples": Key(integer(), "2000000"),
        "start_type": Key(_START_TYPE, "time"),
        "start_time": Key(start_time, "0"),
        "start_iteration": Key(integer(), "1"),
        "start_layer": Key(integer(), "none"),
    },
    # Of the sections below, only some keys are listed.
    EMULATION: {"debug_mode": Key(_DEBUG_MODE, "off")},
    "Runtime": {"verbosity": Key(integer(), "4"), "runtime_log": _TEXT},
    "AIE_profile_settings": {
        **{key: _TEXT for key, (_, kind) in selections.KEYS.items() if kind != "aie"},
        **_each(_TEXT, "start_type start_iteration config_one_partition"),
        "interval_us": Key(integer("us"), "1000"),
    },
    "ML_timeline_settings": {"buffer_size": _TEXT},
    **{f"AIE_{tool}_settings": {} for tool in ("debug", "dtrace", "halt", "pc")},
}
COMPLETE = (DEBUG, TRACE)

# Keys that XRT no longer reads, each with the section and key that took its place.
RETIRED = {
    "opencl_summary": (DEBUG, "opencl_trace"),
    "timeline_trace": (DEBUG, "opencl_trace"),
    "opencl_device_counter": (DEBUG, "device_counters"),
    "data_transfer_trace": (DEBUG, "device_trace"),
    "launch_waveform": (EMULATION, "debug_mode"),
    "aie_trace_metrics": (TRACE, "tile_based_aie_tile_metrics"),
    "aie_trace_buffer_offload_interval_ms": (TRACE, "buffer_offload_interval_us"),
    **{
        f"aie_trace_{key}": (TRACE, key)
        for key in SECTIONS[TRACE]
        if key.startswith(("buffer_", "start_", "periodic_", "file_", "reuse_", "counter_"))
    },
    "aie_profile_interval_us": ("AIE_profile_settings", "interval_us"),
    "aie_profile_core_metrics": ("AIE_profile_settings", "tile_based_aie_metrics"),
    "aie_profile_memory_metrics": ("AIE_profile_settings", "tile_based_aie_memory_metrics"),
    "aie_profile_interface_metrics": ("AIE_profile_settings", "tile_based_interface_tile_metrics"),
}
