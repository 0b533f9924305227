"""How large a slice may be: from flags, or from msprof's `msprof_slice.json`."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from spanloom.model.errors import SettingsError, naming

MB = 1 << 20
CONFIG_NAME = "msprof_slice.json"
_IN_CANN = "tools/profiler/profiler_tool/analysis/msconfig"
_LEAST_MB = 200

# Seconds for the viewer behind chrome://tracing to open a slice. docs/export.md has the method.
PROMISED_S = (30, 10)
START_S, EVENT_S, BYTE_S, THREAD_S = 1.3, 3.3e-6, 3.5e-9, 3.3e-3
_MARGIN = 2
_MOST_EVENTS = 1_700_000  # past them its heap fills, and each takes ten times as long
_LONGEST_TEXT = 500 * MB  # a browser holds the file as one string
_NO_LIMIT = 1 << 60


class Budget(NamedTuple):
    """An event weighs its bytes, or if that is more its time: `extra`, and `factor` a byte."""

    room: int
    extra: int
    factor: float


class Policy(NamedTuple):
    max_bytes: int | None = None
    strategy: int | None = None
    by_step: bool = False
    least_bytes: int = 0  # a smaller trace is left whole
    is_on: bool = True
    remark: str = ""

    def budget(self, threads: int, fixed_bytes: int) -> Budget:
        if self.strategy is None:
            return Budget((self.max_bytes or _NO_LIMIT) - fixed_bytes, 0, 0)
        room = min(self.max_bytes or _NO_LIMIT, _LONGEST_TEXT) - fixed_bytes
        seconds = PROMISED_S[self.strategy] / _MARGIN
        seconds = max(seconds - START_S - THREAD_S * threads, seconds / 10)
        share = max(EVENT_S / seconds, 1 / _MOST_EVENTS)
        return Budget(room, round(room * share), room * BYTE_S / seconds)


def read_config(given: str | os.PathLike[str]) -> Policy:
    """The file, or a CANN folder that holds it."""
    path = Path(given)
    if path.is_dir():
        places = (CONFIG_NAME, *(f"{'*/' * n}{_IN_CANN}/{CONFIG_NAME}" for n in range(3)))
        found = next(filter(None, (sorted(path.glob(place)) for place in places)), None)
        if not found:
            raise SettingsError(f"{path}: has no {_IN_CANN}/{CONFIG_NAME}")
        path = found[-1]  # `latest` sorts after the numbered versions
    try:
        with naming(path), path.open("rb") as file:
            written = {
                key.strip().lower(): value for key, value in json.loads(file.read(MB)).items()
            }
    except (ValueError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "expected an object"
        raise SettingsError(f"{path}: is not valid JSON ({cause})") from error
    if (switch := written.get("slice_switch")) != "on":
        said = "missing" if switch is None else json.dumps(switch)[:80]
        return Policy(
            is_on=False, remark=f'{path}: slice_switch is {said}, not "on", so nothing is sliced'
        )
    size, strategy = written.get("slice_file_size(mb)", 0), written.get("strategy", 0)
    if type(size) in (int, float) and _LEAST_MB <= size < 1 << 40 and size == int(size):
        return Policy(int(size) * MB, least_bytes=_LEAST_MB * MB)
    if str(strategy) not in ("0", "1"):
        raise SettingsError(f"{path}: strategy must be 0 or 1, not {json.dumps(strategy)[:80]}")
    no_cap = (
        f"{path}: slice_file_size(MB) is not a whole number from {_LEAST_MB} up, so there is no cap"
    )
    return Policy(None, int(strategy), least_bytes=_LEAST_MB * MB, remark=no_cap if size else "")
