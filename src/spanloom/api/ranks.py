"""Open a folder of traces as one, with a rank for each and all on one clock."""

import itertools
import os
from collections import Counter, defaultdict
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from spanloom.api import conversion, discovery
from spanloom.api.opening import Opened, open_any
from spanloom.export import origins
from spanloom.formats import READERS_VERSION
from spanloom.model import limits
from spanloom.model.errors import NotATraceError, TraceError, naming
from spanloom.store import cache, manifest
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    from spanloom.api.cluster import Cluster
    from spanloom.model.notices import Notices
    from spanloom.store.merging import Merger

_VERSION = 3
_LATEST_BASE_NS = 1 << 62
_AT_ONCE = 64  # each holds its cache entry open


class _Found(NamedTuple):
    path: Path
    rank: int | None
    version: object  # None for a recording that is not whole
    origins: frozenset[str]
    fault: str = ""
    is_export: bool = False


def open_folder(folder: Path, name: str, cluster: "Cluster | None") -> Opened:
    paths = discovery.candidates(folder)
    if len(paths) > limits.SOURCES:
        raise TraceError(f"{name}: holds over {limits.SOURCES:,} files that may be traces")
    traces = [path.parent for path in paths if discovery.LIKE_A_TRACE.fullmatch(path.name)]
    shared = Path(os.path.commonpath(traces)) if len(traces) > 1 else folder
    found = _each_once(
        [_look_at(path, shared if path.is_relative_to(shared) else folder) for path in paths]
    )
    if len(found) == 1 and found[0].rank is None and (whole := _joined(found[0], name)):
        return whole
    is_temporary = any(each.version is None for each in found)
    listing = [(os.path.relpath(each.path, folder), each.rank, each.version) for each in found]
    key = os.path.realpath(folder), listing, READERS_VERSION, _VERSION
    fill = partial(_merge, folder, name, found, cluster)
    entry = cache.Entry(os.urandom(16) if is_temporary else key, fill)
    return Opened(StoredTrace(entry.path, name, folder.absolute()), entry, is_temporary)


def _look_at(path: Path, shared: Path) -> _Found:
    try:
        with naming(path):
            if not path.is_dir():
                version, own, is_export = conversion.survey(path, discovery.set_with(path))
                rank = discovery.rank_of(path, shared)
                return _Found(path, rank, version, frozenset(own), is_export=is_export)
            os.listdir(path)
            held = manifest.read(path)
    except TraceError as error:
        return _Found(path, None, str(error), frozenset(), str(error))
    written = None if "recording" in held else held["id"]
    return _Found(
        path, discovery.rank_of(path, shared), written, frozenset(origins.of_stored(held))
    )


def _each_once(found: list[_Found]) -> list[_Found]:
    """Less what the others hold: exports go first, then files that a `.loom` holds, then those.

    One file never stands for another, though their names, sizes and dates are the same.
    """
    held = Counter(origin for each in found for origin in each.origins)
    ours = {each.path for each in found if each.is_export or each.path.is_dir()}
    copied = Counter(origin for each in found if each.path in ours for origin in each.origins)
    repeats, last_first = set[Path](), found[::-1]  # of equals, the first stays
    for each in sorted(last_first, key=lambda e: (not e.is_export, e.path in ours, len(e.origins))):
        is_ours = each.path in ours
        others, own = (held, each.origins) if is_ours else (copied, frozenset[str]())
        if each.origins and all(
            any(others[whole] > (whole in own) for whole in origins.wholes_of(origin))
            for origin in each.origins
        ):
            repeats.add(each.path)
            held.subtract(each.origins)
            copied.subtract(own)
    return [each for each in found if each.path not in repeats]


def _is_one_file(path: Path) -> bool:
    return not path.is_dir() and not discovery.set_with(path)


def _joined(found: _Found, name: str) -> Opened | None:
    if found.fault or not (members := discovery.set_with(found.path)):
        return None
    entry = conversion.cached_set(members, str(found.path))
    return Opened(StoredTrace(entry.path, name), entry)


def _try_opening(found: _Found) -> Opened | str:
    try:
        return found.fault or _joined(found, str(found.path)) or open_any(str(found.path))
    except NotATraceError as error:
        return str(error)


def _merge(
    root: Path, name: str, found: list[_Found], cluster: "Cluster | None", target: Path
) -> None:
    from spanloom.api.dating import bring_together
    from spanloom.model.notices import Notices
    from spanloom.model.parallel import in_parallel
    from spanloom.store.merging import Member, Merger

    merger, notices = Merger(target), Notices()
    if cluster:
        cluster.convert([each.path for each in found if not each.fault and _is_one_file(each.path)])
    unranked: dict[Path, list[manifest.Placement]] = defaultdict(list)
    taken, clocks, members = set[int](), list[object](), list[list[manifest.Source]]()
    for first in range(0, len(found), _AT_ONCE):
        batch = found[first : first + _AT_ONCE]
        for each, opened in zip(batch, in_parallel("Reading", _try_opening, batch), strict=True):
            path = each.path
            with nullcontext() if isinstance(opened, str) else closing(opened):
                if isinstance(opened, str) or not _has_news(opened.stored):
                    if discovery.LIKE_A_TRACE.fullmatch(path.name) or path.is_dir():
                        cause = opened if isinstance(opened, str) else f"{path}: has no events"
                        notices.add("skipped_file", detail=cause)
                    continue
                tracks = opened.stored.rows("tracks")
                own = {track["rank"] for track in tracks} - {None}
                rank = min(own) if len(own) == 1 else None if own else each.rank
                base_ns = _base_ns(opened.stored)
                member = Member(os.path.relpath(path, root), _is_one_file(path), base_ns, rank)
                placements = merger.add(opened.stored, member)
            members.append(merger.sources[-len(placements) :])
            taken |= own if rank is None else {rank}
            if rank is None and not own:
                unranked[path] += placements
            host = next((track["host"] for track in tracks if track["host"]), None)
            clocks += [host or (path if rank is None else rank)] * len(placements)
    if not merger.sources:
        cause = notices.detail("skipped_file") or "it has no trace file, and no manifest.json"
        raise TraceError(f"{name}: not a trace: {cause}")
    moved, sets = list[str](), 1
    if len(merger.sources) == 1:
        merger.sources[0]["placement"]["time_ns"] = 0  # a lone file's times are as written
    else:
        moved = bring_together(target, name, members)
        free = (rank for rank in itertools.count() if rank not in taken)
        for placements, rank in zip(unranked.values(), free, strict=False):
            notices.add("guessed_rank")
            for placement in placements:
                placement["rank"] = rank
    if len(set(clocks)) > 1:
        numbers = {clock: number for number, clock in enumerate(dict.fromkeys(clocks))}
        sets = _align(merger, [numbers[clock] for clock in clocks], name, root, notices, cluster)
    if moved:
        which = moved[0] + f" and {len(moved) - 1:,} more" * (len(moved) > 1)
        notices.add(
            "clocks_unaligned",
            max(sets, 2),
            f"no time of day in {which}: moved to the others' start",
        )
    elif sets > 1:
        notices.add("clocks_unaligned", sets)
    merger.write(notices)


def _has_news(trace: StoredTrace) -> bool:
    """An XRT run that crashed may have no events, but it says why."""
    return trace.manifest["sources"][0]["format"] == "xrt" or bool(trace.rows("tracks"))


def _base_ns(trace: StoredTrace) -> int:
    base = trace.metadata.get("baseTimeNanoseconds")
    is_placed = "placement" in trace.manifest["sources"][0] and len(trace.manifest["sources"]) > 1
    return base if type(base) is int and abs(base) < _LATEST_BASE_NS and not is_placed else 0


def _align(
    merger: "Merger",
    clocks: list[int],
    name: str,
    root: Path,
    notices: "Notices",
    cluster: "Cluster | None",
) -> int:
    """Gives the number of sets of clocks that nothing links."""
    from spanloom.analysis.catalogue import run_here
    from spanloom.analysis.clocks import corrections
    from spanloom.model.units import duration

    merger.write()
    with closing(StoredTrace(merger.folder, name, root.absolute())) as draft:
        added, spread_ns, sets = corrections(draft, clocks, cluster.run if cluster else run_here)
    for source, clock in zip(merger.sources, clocks, strict=True):
        source["placement"]["time_ns"] += added.get(clock, 0)
    most = duration(max(map(abs, added.values()), default=0))
    notices.add(
        "clocks_aligned", len(added), f"by up to {most}, give or take {duration(spread_ns)}"
    )
    return sets
