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
START_S, EVENT_S, BYTE_S, THREAD_S = 1.0, 9e-6, 1e-8, 5e-3
_MARGIN = 1.5
_NO_LIMIT = 1 << 60


class Policy(NamedTuple):
    max_bytes: int | None = None
    strategy: int | None = None
    by_step: bool = False
    least_bytes: int = 0  # a smaller trace is left whole
    is_on: bool = True
    remark: str = ""

    def budget(self, threads: int, fixed_bytes: int) -> tuple[int, int]:
        """The most that a slice's events may weigh, and what each weighs beside its bytes."""
        room = (self.max_bytes or _NO_LIMIT) - fixed_bytes
        if self.strategy is None:
            return room, 0
        seconds = PROMISED_S[self.strategy] / _MARGIN
        seconds = max(seconds - START_S - THREAD_S * threads, seconds / 10)
        return min(round(seconds / BYTE_S), room), round(EVENT_S / BYTE_S)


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
