"""Read the table that `npu-smi info` prints. Its columns differ by model, so go by the headings."""

import re
from collections.abc import Iterator

_HEADING = re.compile(r"NPU Util\(%\)|NPU ID|[^\s(]+(?:\([^)]*\))?")
_VALUE = re.compile(r"[^\s/]+(?:\s*/\s*[^\s/]+)?")
_SERIES = {
    "aicore(%)": ("use", "%"),
    "npu util(%)": ("use", "%"),
    "power(w)": ("power", "W"),
    "temp(c)": ("temperature", "C"),
    "memory-usage(mb)": ("memory", "MB"),
    "hbm-usage(mb)": ("HBM", "MB"),
}


def parse(text: str) -> Iterator[tuple[str, str, str, float]]:
    """The device, series, unit and value of each figure."""
    rows = [line.strip().strip("|").split("|") for line in text.splitlines() if "|" in line]
    first = next((n for n, row in enumerate(rows) if "health" in "".join(row).lower()), len(rows))
    headings = [[_HEADING.findall(cell) for cell in row] for row in rows[first : first + 2]]
    chips = []
    for at in range(first + 2, len(rows) - 1, 2):
        if "process" in "".join(rows[at]).lower():
            break
        chips.append({
            heading.lower(): value
            for names, row in zip(headings, rows[at : at + 2], strict=True)
            for group, cell in zip(names, row, strict=False)
            for heading, value in _paired(group, _VALUE.findall(cell))
        })  # fmt: skip
    for chip in chips:
        number = chip.get("chip", "0")
        device = f"NPU {chip.get('npu', chip.get('npu id'))}" + (f".{number}" * (number != "0"))
        for heading in chip.keys() & _SERIES.keys():
            used, _, total = (part.strip() for part in chip[heading].partition("/"))
            if re.fullmatch(r"\d+(\.\d+)?", used) and total != "0":
                yield device, *_SERIES[heading], float(used)


def _paired(headings: list[str], values: list[str]) -> list[tuple[str, str]]:
    """If the counts differ, only the first is certain: a model's name may hold a space."""
    pairs = list(zip(headings, values, strict=False))
    return pairs if len(headings) == len(values) else pairs[:1]
