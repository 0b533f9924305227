"""Write a trace, or a part of it, in the form that a file's name asks for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from spanloom.api.opening import Opened
from spanloom.export.layout import Layout, scratch_folder
from spanloom.export.policy import MB, Policy, read_config
from spanloom.export.selection import Selection, write_selection
from spanloom.model.errors import SettingsError
from spanloom.store import cache, folders
from spanloom.store.drafts import drafted
from spanloom.store.stored import StoredTrace


def selected(trace: StoredTrace, selection: Selection) -> Opened:
    """Its times count from the trace's start."""
    from spanloom.analysis.summary import overview_of

    start_ns = overview_of(trace)["start_ns"] or 0
    first, last = (None if time is None else start_ns + time for time in selection[:2])
    if first is not None and last is not None and last <= first:
        raise SettingsError("the stretch must end after it begins")
    placed = selection._replace(from_ns=first, to_ns=last)
    entry = cache.Entry(os.urandom(16), lambda folder: write_selection(trace, placed, folder))
    return Opened(StoredTrace(entry.path, trace.name), entry, is_temporary=True)


def write_file(trace: StoredTrace, path: Path) -> int:
    """Gives the number of spans that moved to sibling tracks."""
    from spanloom.export import chrome, protobuf

    write = protobuf.write if path.name.lower().endswith(".pftrace") else chrome.write
    with scratch_folder() as scratch:
        layout = Layout(trace, scratch)
        with _new_file(path) as file:
            write(layout, file)
    return layout.moved


def policy_of(
    config: str | os.PathLike[str] | None,
    max_mb: float | None,
    strategy: int | None,
    by: str | None,
) -> Policy:
    if by not in (None, "step") or strategy not in (None, 0, 1):
        raise SettingsError("slices go by step, and by the strategies 0 and 1")
    if max_mb is not None and not 0 < max_mb < 1 << 40:
        raise SettingsError(f"the size of a slice must be a positive number, not {max_mb}")
    is_told = max_mb is not None or strategy is not None or by
    policy = read_config(config) if config else Policy(strategy=None if is_told else 0)
    if max_mb is not None:
        policy = policy._replace(max_bytes=max(1, int(max_mb * MB)))
    if strategy is not None:
        policy = policy._replace(strategy=strategy)
    return policy._replace(by_step=bool(by))


def write_slices(
    trace: StoredTrace, folder: Path, stem: str, policy: Policy
) -> dict[str, Any] | None:
    from spanloom.export import slicing

    if not policy.is_on:
        return None
    steps = []
    if policy.by_step:
        from spanloom.analysis.analyze import marked_steps

        if not (steps := marked_steps(trace)["start_ns"].to_pylist()):
            raise SettingsError(f"{trace.name}: has no steps to slice by")
    return slicing.write_slices(trace, folder, stem, policy, steps[1:])


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    """It appears whole or not at all, and never in place of another."""
    folders.check_unused(path)
    with drafted(path) as file:
        if path.suffix.lower() == ".gz":
            from isal import igzip_threaded

            with igzip_threaded.open(file, "wb", 1, threads=2) as packed:  # type: ignore[no-untyped-call]
                yield packed
        else:
            yield file
        folders.check_unused(path)
