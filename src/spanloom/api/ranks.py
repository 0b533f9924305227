"""Open a folder of traces as one, with a rank for each and all on one clock."""

import itertools
import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from spanloom.api import conversion, discovery
from spanloom.api.opening import Opened, open_any
from spanloom.formats import READERS_VERSION
from spanloom.model import limits
from spanloom.model.errors import NotATraceError, TraceError
from spanloom.store import cache, manifest
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    from spanloom.api.cluster import Cluster
    from spanloom.model.notices import Notices
    from spanloom.store.merging import Merger

_VERSION = 1
_LATEST_BASE_NS = 1 << 62
_AT_ONCE = 64  # each holds its cache entry open


def open_folder(folder: Path, name: str, cluster: "Cluster | None") -> Opened:
    paths = discovery.candidates(folder)
    if len(paths) > limits.SOURCES:
        raise TraceError(f"{name}: holds over {limits.SOURCES:,} files that may be traces")
    versions = [_version(path) for path in paths]
    ranks = [discovery.rank_of(path, folder) for path in paths]
    listing = [os.fspath(path.relative_to(folder)) for path in paths]
    is_temporary = None in versions
    key = os.path.realpath(folder), listing, versions, ranks, READERS_VERSION, _VERSION
    entry = cache.Entry(
        os.urandom(16) if is_temporary else key,
        lambda target: _merge(folder, name, dict(zip(paths, ranks, strict=True)), target, cluster),
    )
    return Opened(StoredTrace(entry.path, name, folder.absolute()), entry, is_temporary)


def _version(path: Path) -> object:
    """None for a recording that is not whole."""
    if not path.is_dir():
        return conversion.version_of(str(path))
    if not (path / manifest.FILE_NAME).exists():
        return "empty"
    found = manifest.read(path)
    return None if "recording" in found else found["id"]


def _try_opening(path: Path) -> Opened | TraceError:
    try:
        return open_any(str(path))
    except NotATraceError as error:
        return error


def _merge(
    root: Path, name: str, ranks: dict[Path, int | None], target: Path, cluster: "Cluster | None"
) -> None:
    from spanloom.model.notices import Notices
    from spanloom.model.parallel import in_parallel
    from spanloom.store.merging import Member, Merger

    merger, notices = Merger(target), Notices()
    # A file that was converted to a `.loom` beside it is the same run.
    converted = {
        path.with_name(str(manifest.read(path)["sources"][0]["name"]).replace("/", "_") or "_")
        for path in ranks
        if (path / manifest.FILE_NAME).exists()
    }
    paths = [path for path in ranks if path.is_dir() or path not in converted]
    if cluster:
        cluster.convert([path for path in paths if not path.is_dir()])
    unranked, taken, clocks = [], set[int](), list[object]()
    for first in range(0, len(paths), _AT_ONCE):
        batch = paths[first : first + _AT_ONCE]
        for path, opened in zip(batch, in_parallel("Reading", _try_opening, batch), strict=True):
            if isinstance(opened, TraceError):
                if discovery.LIKE_A_TRACE.fullmatch(path.name):
                    notices.add("skipped_file", detail=str(opened))
                continue
            with closing(opened):
                trace = opened.stored
                tracks = trace.rows("tracks")
                if not tracks and not discovery.LIKE_A_TRACE.fullmatch(path.name):
                    continue  # an array of something else
                own = {track["rank"] for track in tracks} - {None}
                rank = min(own) if len(own) == 1 else None if own else ranks[path]
                member = Member(
                    os.fspath(path.relative_to(root)), not path.is_dir(), _base_ns(trace), rank
                )
                placements = merger.add(trace, member)
            taken |= own if rank is None else {rank}
            unranked += [placements] if rank is None and not own else []
            host = next((track["host"] for track in tracks if track["host"]), None)
            clocks += [host or (path if rank is None else rank)] * len(placements)
    if not merger.sources:
        cause = notices.detail("skipped_file") or "it has no trace file, and no manifest.json"
        raise TraceError(f"{name}: not a trace: {cause}")
    if len(merger.sources) == 1:
        merger.sources[0]["placement"]["time_ns"] = 0  # a lone file's times are as written
    else:
        free = (rank for rank in itertools.count() if rank not in taken)
        for placements, rank in zip(unranked, free, strict=False):
            notices.add("guessed_rank")
            for placement in placements:
                placement["rank"] = rank
    if len(set(clocks)) > 1:
        numbers = {clock: number for number, clock in enumerate(dict.fromkeys(clocks))}
        _align(merger, [numbers[clock] for clock in clocks], name, root, notices, cluster)
    merger.write(notices)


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
) -> None:
    from spanloom.analysis.catalogue import run_here
    from spanloom.analysis.clocks import corrections
    from spanloom.model.units import duration

    merger.write()
    with closing(StoredTrace(merger.folder, name, root.absolute())) as draft:
        added, spread_ns = corrections(draft, clocks, cluster.run if cluster else run_here)
    for source, clock in zip(merger.sources, clocks, strict=True):
        source["placement"]["time_ns"] += added.get(clock, 0)
    most = duration(max(map(abs, added.values()), default=0))
    notices.add(
        "clocks_aligned", len(added), f"by up to {most}, give or take {duration(spread_ns)}"
    )
    notices.add("clocks_unaligned", len(set(clocks) - added.keys()))
