"""What `summary.csv` knows that the trace files do not. Its statistics follow from the trace."""

import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from spanloom.formats.detection import head_of

_MOST_BYTES = 16 << 20


class Profile(NamedTuple):
    program: str = ""
    zero_ns: int | None = None  # the time of day at XRT's zero, to within a few milliseconds
    full_devices: tuple[str, ...] = ()


def read_profile(path: Path | None) -> Profile:
    text = ((path and head_of(path, _MOST_BYTES)) or b"").decode(errors="replace")
    program = re.search(r"^Profiled application: *([^\r\n,]*)", text, re.MULTILINE)
    ended = re.search(r"^Msec since Epoch: *(\d{1,13})\b", text, re.MULTILINE)
    # Printed to six digits, so after 1,000 s it has an exponent.
    ran = re.search(r"^APPLICATION_RUN_TIME_MS,all,(\d{1,12}(\.\d+)?(e\+0\d)?)", text, re.MULTILINE)
    return Profile(
        program[1].strip() if program else "",
        round((int(ended[1]) - Decimal(ran[1])) * 10**6) if ended and ran else None,
        tuple(re.findall(r"^TRACE_BUFFER_FULL,(.*),true", text, re.MULTILINE | re.IGNORECASE)),
    )
