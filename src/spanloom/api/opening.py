"""From a path to a stored trace: a `.loom`, a file, or a folder of either."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from spanloom.api import conversion
from spanloom.model.errors import TraceError
from spanloom.store import cache, manifest
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    from spanloom.api.cluster import Cluster


class Opened(NamedTuple):
    stored: StoredTrace
    entry: cache.Entry | None = None
    is_temporary: bool = False
    is_growing: bool = False

    def close(self) -> None:
        self.stored.close(discard_derived=self.is_temporary)
        if self.entry:
            self.entry.discard() if self.is_temporary else self.entry.close()


def folder_named(name: str) -> Path | None:
    path = Path(name)
    if name and name != "-" and os.path.isdir(path):
        return path
    is_manifest = path.name == manifest.FILE_NAME and path.parent.suffix == ".loom"
    return path.parent if is_manifest else None


def open_any(
    name: str, newest_events: int | None = None, cluster: "Cluster | None" = None
) -> Opened:
    if not (folder := folder_named(name)):
        if cluster:
            cluster.convert([Path(name)])
        entry, is_temporary = conversion.cached(name)
        origin = None if is_temporary else Path(name).absolute()
        return Opened(StoredTrace(entry.path, name, origin), entry, is_temporary)
    from spanloom.api.discovery import is_stored

    if not is_stored(folder):
        from spanloom.api.ranks import open_folder

        return open_folder(folder, name, cluster)
    if not (folder / manifest.FILE_NAME).exists() and (
        so_far := _hosts_so_far(folder, name, newest_events)
    ):
        return so_far
    if "recording" not in (stored := StoredTrace(folder, name)).manifest:
        return Opened(stored)
    from spanloom.api.unfinished import snapshot_of

    snapshot, is_live = snapshot_of(folder, newest_events)
    if snapshot is None:
        return Opened(StoredTrace(folder, name))
    return Opened(StoredTrace(snapshot.path, name), snapshot, is_live, is_live)


def _hosts_so_far(folder: Path, name: str, newest_events: int | None) -> Opened | None:
    """A job on several hosts, whose traces have not been merged for good."""
    from spanloom.remote import clocks, ticket
    from spanloom.remote.merging import Host, merge

    if not ticket.exists(folder) or len((held := ticket.read(folder)).hosts) < 2:
        return None

    def fill(target: Path) -> None:
        with ExitStack() as stack:
            hosts, share = [], newest_events and newest_events // len(held.hosts)
            for host, trace in zip(held.hosts, held.traces(folder), strict=True):
                opened = stack.enter_context(closing(open_any(str(trace), share)))
                hosts.append(Host(host, opened.stored, clocks.fit(trace)))
            merge(hosts, target)

    try:
        entry = cache.Entry(os.urandom(16), fill)
    except TraceError:
        if (folder / manifest.FILE_NAME).exists():  # they were merged meanwhile
            return None
        raise
    return Opened(StoredTrace(entry.path, name), entry, True, True)
