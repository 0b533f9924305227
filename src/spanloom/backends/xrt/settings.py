"""The program's `xrt.ini`, with tracing turned on, as a private file and as variables."""

import os
import shutil
from pathlib import Path

from spanloom.aie import ini
from spanloom.aie.check import Design, Report
from spanloom.aie.keys import DEBUG, SECTIONS, TRACE
from spanloom.aie.values import boolean
from spanloom.backends.launch import Launch
from spanloom.model.errors import SettingsError

Values = dict[tuple[str, str], str]

_DEFAULTS = {
    (DEBUG, "opencl_trace"): "true",
    (DEBUG, "device_trace"): "fine",
    (DEBUG, "continuous_trace"): "true",
    (DEBUG, "trace_file_dump_interval_s"): "1",
    (DEBUG, "aie_trace"): "true",
    (TRACE, "tile_based_aie_tile_metrics"): "all:all_stalls",
    (TRACE, "file_dump_interval_s"): "1",
}
# The ends of other keys by which a user has already made the same choice.
_CHOSEN_BY = {
    "opencl_trace": ("lop_trace",),
    "device_trace": ("data_transfer_trace",),
    "tile_based_aie_tile_metrics": (
        "_tile_metrics",
        "aie_trace_metrics",
        "profile_settings",
        "profiling_runtime_config",
    ),
}


def users_file(launch: Launch) -> Path | None:
    """The one that XRT would read."""
    environment, here = os.environ | launch.environment, Path(launch.directory)
    named = [environment.get(f"{stem}_INI_PATH") for stem in ("XRT", "SDACCEL")]
    program = launch.command[0]
    found = shutil.which(
        os.path.abspath(here / program) if "/" in program else program, path=environment.get("PATH")
    )
    folders = [Path(found).resolve().parent, here] if found else [here]
    places = [here / name for name in named if name]
    places += [folder / name for folder in folders for name in ("xrt.ini", "sdaccel.ini")]
    return next(filter(os.path.isfile, places), None)


def read_file(path: Path | None) -> bytes:
    if not path:
        return b""
    try:
        with path.open("rb") as file:
            return ini.bytes_of(file, str(path))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error


def fault_in(data: bytes, values: Values) -> str:
    """The first thing of the user's that XRT will not take as meant, even among the `values`."""
    if (users := ini.read(data)).dropped:
        return f"XRT ignores the whole file, so it was left out: {users.dropped}"
    lines = {key: line for (_, key), line in users.lines.items()}
    problems = Report(ini.text_of(values).encode(errors="surrogateescape"), Design()).problems
    own = [(lines[each.key], each.key, each.effect) for each in problems if each.key in lines]
    # What is wrong with a section's name or with the line ends is under no key.
    keys = set(lines).union(*SECTIONS.values())
    own += [each[:3] for each in Report(data, Design()).problems if each.key not in keys]
    return "line {}: {}: {}; `spanloom aie check` has the fix".format(*min(own)) if own else ""


def apply(launch: Launch, users: Values, output: Path) -> Values:
    """Have XRT write into `output`, and give the settings that it will have.

    New releases refuse an absolute folder, and for root they heed only the variables.
    """
    environment = os.environ | launch.environment
    upwards = "../" * (32 + len(Path(launch.directory).resolve().parts))
    forced = {
        (DEBUG, "native_xrt_trace"): "true",
        (DEBUG, "profiling_directory"): f"{upwards}{output.relative_to('/')}",
    }
    defaults = {
        (section, key): value
        for (section, key), value in _DEFAULTS.items()
        if not any(
            other.endswith(_CHOSEN_BY.get(key, ())) and own not in ("", "false", "0")
            for (place, other), own in users.items()
            if place in (DEBUG, TRACE)
        )
    }
    values = defaults | users | forced
    (private := output / "xrt.ini").write_text(ini.text_of(values), errors="surrogateescape")
    for section, key in values if os.geteuid() == 0 else defaults:
        name, value = f"{section}.{key}", _as_variable(section, key, values[section, key])
        if value is not None and name not in environment:
            launch.environment[name] = value
    launch.environment |= {".".join(place): value for place, value in forced.items()}
    launch.environment["XRT_INI_PATH"] = str(private)
    return values


def _as_variable(section: str, key: str, written: str) -> str | None:
    """As a variable, only `true` turns a switch on. So a `1` that may be one stays in the file."""
    value, known = ini.unquoted(written), SECTIONS.get(section, {}).get(key)
    if not section or "=" in section or "\0" in section + key + value:
        return None
    if value != "1":
        return value
    return known and ("true" if known.read is boolean else value)
