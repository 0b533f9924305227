"""Which files of a folder are its traces, and whose rank each is."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from spanloom.model import limits
from spanloom.model.errors import TraceError, naming
from spanloom.store import manifest

_TORCH_NPU = "ASCEND_PROFILER_OUTPUT"
_MSPROF = re.compile(r"PROF_.*|mindstudio_profiler_output|device_\d+|host|timeline")
_TIMELINE = re.compile(r"(trace_view|msprof_\d[\d_]*)\.json.*", re.IGNORECASE)
_PACKED = re.compile(r"\.(gz|zst)$", re.IGNORECASE)
# What lies beside traces, and is never one or holds the same run again.
_OTHER = re.compile(
    r"\..*|.*\.(csv|db|log|md|txt|py|pt|pth|pb|html|png|safetensors|ckpt|bin|yaml|yml)",
    re.IGNORECASE,
)
LIKE_A_TRACE = re.compile(r".*(\.gz|\.zst|\.loom|(trace|rank|profile).*\.jsonl?)", re.IGNORECASE)


def is_stored(path: Path) -> bool:
    """Any other tool's `manifest.json` does not make a folder ours."""
    if path.suffix == ".loom":
        return True
    with suppress(OSError), (path / manifest.FILE_NAME).open("rb") as file:
        return b'"spanloom"' in file.read(4096)
    return False


def candidates(root: Path) -> list[Path]:
    """Files and `.loom` folders, in the order of their names, with no run listed twice."""
    found, waiting, seen, count = [], [root], set(), 0
    while waiting:
        with naming(folder := waiting.pop()):
            entries = sorted(folder.iterdir())
        if (count := count + len(entries)) > limits.FOLDER_ENTRIES:
            raise TraceError(
                f"{root}: holds over {limits.FOLDER_ENTRIES:,} files; name a folder of traces"
            )
        names = {entry.name for entry in entries}
        if _TORCH_NPU in names:  # msprof's export of the same run may be beside it
            entries = [folder / _TORCH_NPU]
        files = [each for each in entries if each.is_file() and not _OTHER.fullmatch(each.name)]
        name = folder.resolve().name
        timelines = [each for each in files if _TIMELINE.fullmatch(each.name)]
        if name == "mindstudio_profiler_output":
            files = timelines[-1:]  # each export adds one
        elif name == _TORCH_NPU or (
            _MSPROF.fullmatch(name) and (timelines or name.startswith(("PROF_", "device_")))
        ):
            files = timelines
        listed = {each.name for each in files}
        files = [each for each in files if _PACKED.sub("", each.name) not in listed - {each.name}]
        for entry in [*files, *(each for each in entries if each.is_dir() and each.name[0] != ".")]:
            if (real := entry.resolve()) not in seen:
                seen.add(real)
                is_raw = entry.name in ("data", "sqlite") and _MSPROF.fullmatch(name)
                if not entry.is_dir() or is_stored(entry):
                    found.append(entry)
                elif not is_raw:
                    waiting.append(entry)
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), os.fspath(path)))


def rank_of(path: Path, root: Path) -> int | None:
    """For a trace that does not say: from torch_npu's file about it, or else from its path."""
    if path.parent.name == _TORCH_NPU:
        for info in sorted(path.absolute().parent.parent.glob("profiler_info_*.json")):
            with suppress(OSError, ValueError, LookupError, TypeError):
                if 0 <= (rank := int(json.loads(info.read_bytes())["rank_id"])) < 1 << 31:
                    return rank
    named = re.findall(
        r"(?<![a-z])rank[-_ =]?(\d{1,9})(?!\d)", str(path.relative_to(root)), re.IGNORECASE
    )
    return int(named[-1]) if named else None
