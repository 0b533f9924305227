"""Two runs as one trace, one above the other."""

import os
from pathlib import Path

from spanloom.analysis.analyze import analyze
from spanloom.analysis.listing import COMPARED
from spanloom.analysis.summary import overview_of
from spanloom.analysis.workbook import Scope
from spanloom.api.opening import Opened
from spanloom.store import cache
from spanloom.store.merging import Member, Merger
from spanloom.store.stored import StoredTrace


def stacked(before: StoredTrace, after: StoredTrace, scope: Scope) -> Opened:
    """Each run's first step past the warm-up starts at the same moment."""

    def fill(folder: Path) -> None:
        merger, starts = Merger(folder), [_start_ns(each, scope) for each in (before, after)]
        for trace, label, start_ns in zip((before, after), COMPARED, starts, strict=True):
            merger.add(trace, Member(trace.name, time_ns=starts[0] - start_ns, host=label))
        merger.write()

    entry = cache.Entry(os.urandom(16), fill)
    names = (os.path.basename(os.path.abspath(each.name)) for each in (before, after))
    return Opened(StoredTrace(entry.path, " → ".join(names)), entry, is_temporary=True)


def _start_ns(trace: StoredTrace, scope: Scope) -> int:
    steps = analyze(trace, ["steps"], scope)["steps"].to_pylist()
    steady = (step["start_ns"] for step in steps if not step["is_warm_up"])
    return int(min(steady, default=0) or overview_of(trace)["start_ns"] or 0)
