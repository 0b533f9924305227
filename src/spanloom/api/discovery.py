"""Which files of a folder are its traces, which are read together, and whose rank each is."""

import io
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from spanloom.export import origins
from spanloom.formats.aie import detect as aie
from spanloom.formats.detection import Kind, kind_at, look_at
from spanloom.formats.xrt import runs
from spanloom.model import limits
from spanloom.model.errors import TraceError
from spanloom.model.labels import stem_of
from spanloom.store import manifest

_TORCH_NPU = "ASCEND_PROFILER_OUTPUT"
_EXPORTS = "mindstudio_profiler_output"
_TIMELINE = re.compile(r"(?:trace_view|msprof(_slice)?_[\d_]*?(\d+))\.json.*", re.IGNORECASE)
_SLICE = re.compile(r"(.*)_slice_(\d{1,9})_(\d+)\.json(?:\.gz|\.zst)?")
_PACKED = re.compile(r"\.(gz|zst)$", re.IGNORECASE)
# What lies beside traces, and is never one or holds the same run again.
_OTHER = re.compile(
    r"\..*|profiler_(info|metadata).*|.*\.(csv|db|log|md|txt|py|pt|pth|pb|html|png|safetensors|ckpt|bin|yaml|yml|ini|xclbin)",
    re.IGNORECASE,
)
LIKE_A_TRACE = re.compile(
    r".*(\.gz|\.zst|\.loom|run_summary|(trace|rank|profile).*\.jsonl?)", re.IGNORECASE
)


def is_stored(path: Path) -> bool:
    """Any other tool's `manifest.json` does not make a folder ours."""
    if path.suffix == ".loom":
        return True
    with suppress(OSError), (path / manifest.FILE_NAME).open("rb") as file:
        return b'"spanloom"' in file.read(4096)
    return False


def _is_capture(path: Path) -> bool:
    """Arm NN's and the AI Engines' have endings that much else has."""
    if path.suffix.lower() not in (".bin", ".txt") or path.name.startswith("."):
        return False
    return kind_at(path) in (Kind.ARMNN_CAPTURE, Kind.AIE_WORDS)


def _is_filtered(path: Path) -> bool:
    """Such an export cannot stand for another file, whatever their names."""
    with suppress(OSError, TraceError), io.FileIO(path) as file:
        header = look_at(file, path.name)[1] or {}
        return any(map(origins.is_part, origins.listed_in(header)))
    return False


def _worth_opening(folder: Path, entries: list[Path]) -> list[Path]:
    """Less the copies and by-products that producers leave beside a timeline."""
    for results in (folder / _TORCH_NPU, folder / _EXPORTS):
        if results in entries and any(map(_TIMELINE.fullmatch, os.listdir(results))):
            return [results]
    folders = [each for each in entries if each.is_dir() and not each.name.startswith(".")]
    files = [
        each
        for each in entries
        if (each.is_file() or not each.exists())
        and (not _OTHER.fullmatch(each.name) or _is_capture(each))
    ]
    timelines = {each: found for each in files if (found := _TIMELINE.fullmatch(each.name))}
    if timelines and folder.resolve().name in (_TORCH_NPU, _EXPORTS, "timeline"):
        files = list(timelines)
        if folder.resolve().name == _EXPORTS:  # each export adds a timeline, or its slices
            newest = max(files, key=lambda each: timelines[each][2] or "")
            files = (
                [each for each in files if timelines[each][1]] if timelines[newest][1] else [newest]
            )
    files = _each_set_once(files)
    if any(each.name.endswith(".trace.json.gz") for each in files):  # JAX's second copy
        files = [each for each in files if each.name != "perfetto_trace.json.gz"]
    return [*_each_packing_once(files), *folders]


def _each_packing_once(files: list[Path]) -> list[Path]:
    first: dict[str, Path] = {}
    return [
        each
        for each in files
        if (twin := first.setdefault(_PACKED.sub("", each.name), each)) == each
        or _is_filtered(twin)
        or _is_filtered(each)
    ]


def _age(path: Path) -> int:
    return path.lstat().st_mtime_ns


def _each_set_once(files: list[Path]) -> list[Path]:
    """One slice stands for its set. Of that and the file that it was cut from, the newer stays."""
    by_age = sorted(files, key=_age)
    sets = {found[1]: each for each in by_age if (found := _SLICE.fullmatch(each.name))}
    kept = []
    for each in files:
        stem = stem_of(each.name)
        if _SLICE.fullmatch(each.name) or (stem.endswith("_slices") and stem[:-7] in sets):
            continue
        if stem not in sets or _is_filtered(each) or _is_filtered(sets[stem]):
            kept.append(each)
        elif _age(each) > _age(sets[stem]):
            kept.append(each)
            del sets[stem]
    return [*kept, *sets.values()]


def set_with(path: Path) -> list[Path]:
    """The files that it stands for, if it is a slice or heads an XRT run that has no summary."""
    if run := runs.headed_by(path):
        return [path, *(each for each in run.paths() if each != path and each.is_file())]
    return _slices_with(path)


def companions_of(path: Path, kind: Kind) -> list[Path]:
    """The other files that its reader opens. Some may be missing."""
    if kind == Kind.XRT_RUN_SUMMARY:
        return runs.summarised_by(path).paths()
    return aie.companions(path) if kind == Kind.AIE_WORDS else []


def slice_numbers(paths: Iterable[Path]) -> list[int]:
    return [int(found[2]) for path in paths if (found := _SLICE.fullmatch(path.name))]


def _slices_with(path: Path) -> list[Path]:
    """As for msprof, the newest of a number counts."""
    if not (own := _SLICE.fullmatch(path.name)):
        return []
    matches = filter(None, map(_SLICE.fullmatch, sorted(os.listdir(path.parent))))
    newest = {int(found[2]): found for found in matches if found[1] == own[1]}
    began = newest[0][3] if 0 in newest else ""  # older ones are left from a longer set
    return [path.with_name(each[0]) for _, each in sorted(newest.items()) if each[3] >= began]


def candidates(root: Path) -> list[Path]:
    """Files and `.loom` folders, in the order of their names; and folders that cannot be listed."""
    found, waiting, seen, count = [], [root], {root.resolve()}, 0
    while waiting:
        folder, taken = waiting.pop(), []
        try:
            entries = sorted(folder.iterdir())
            if (count := count + len(entries)) > limits.FOLDER_ENTRIES:
                raise TraceError(
                    f"{root}: holds over {limits.FOLDER_ENTRIES:,} files; name a folder of traces"
                )
            xrt_runs = runs.runs_among(entries)
            entries = _worth_opening(folder, entries)
        except OSError:
            found.append(folder)
            continue
        for head, run in xrt_runs.items():  # a summary's files may be in a folder below
            if Path(os.path.realpath(head)) not in seen:
                found.append(head)
            covered = [head, *run.paths(), *filter(runs.is_named_summary, entries)]
            taken += [Path(os.path.realpath(path)) for path in covered if os.path.isfile(path)]
        seen.update(taken)
        for entry in entries:
            if (real := Path(os.path.realpath(entry))) not in seen:
                seen.add(real)
                (waiting if entry.is_dir() and not is_stored(entry) else found).append(entry)
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), os.fspath(path)))


def rank_of(path: Path, shared: Path) -> int | None:
    """For a trace that does not say: from torch_npu's file about it, or else from its path.

    The folder `shared` by all the traces says nothing about one.
    """
    if path.parent.name == _TORCH_NPU:
        for info in sorted(path.absolute().parent.parent.glob("profiler_info_*.json")):
            with suppress(OSError, ValueError, LookupError, TypeError):
                if 0 <= (rank := int(json.loads(info.read_bytes())["rank_id"])) < 1 << 31:
                    return rank
    named = re.findall(
        r"(?<![a-z])rank[-_ =]?(\d{1,9})(?!\d)", str(path.relative_to(shared)), re.IGNORECASE
    )
    return int(named[-1]) if named else None
