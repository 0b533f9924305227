"""For each item of an Ascend job: what the trace holds of it, or why it holds nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from spanloom.backends.counters import is_selected
from spanloom.model import engine
from spanloom.recorder import ascend_job

if TYPE_CHECKING:
    from spanloom.api.trace import Trace

_CATEGORIES = {
    "torch": "'cpu_op', 'cuda_runtime', 'kernel'",
    "opencl": "'opencl_runtime'",
    "python": "'python'",
}


def item_report(trace: "Trace", profile: ascend_job.Profile) -> list[tuple[str, str, str]]:
    is_ascend, rows = "ascend" in trace.metadata.get("items", ()), []
    for key, item in ascend_job.chosen(profile).items():
        sources = ("ascend",) if is_ascend else item.elsewhere
        found = _from_msprof(trace, item) if is_ascend else _from_ours(trace, sources)
        recorded, reasons = ", ".join(found), dict.fromkeys(_reasons(trace, sources))
        if not (recorded or reasons):
            lacking = f"the host has no msprof, and so no {item.lacking} to record"
            silent = "msprof's timeline has none; see its own files in the trace's folder"
            reasons[
                silent if is_ascend else lacking if item.lacking else "the program did none"
            ] = None
        rows.append((key, recorded or "nothing", "; ".join(reasons)))
    return rows


def _count(trace: "Trace", rows: str) -> int:
    return int(trace.sql(f"SELECT count(*) FROM {rows}")[0][0].as_py())


def _from_msprof(trace: "Trace", item: ascend_job.Item) -> Iterator[str]:
    is_its = f"regexp_matches(process || ' ' || name, {engine.literal(item.in_timeline)})"
    for table in ("spans", "samples"):
        if count := _count(trace, f"{table} JOIN tracks USING (track_id) WHERE {is_its}"):
            yield f"{count:,} {table} from msprof"


def _from_ours(trace: "Trace", sources: tuple[str, ...]) -> Iterator[str]:
    for source in sources:
        if kinds := _CATEGORIES.get(source):
            if count := _count(trace, f"spans WHERE category IN ({kinds})"):
                yield f"{count:,} {source} spans"
            continue
        for counter in trace.metadata.get("counters", ()):
            if is_selected(counter["item"], name := counter["name"], [source]) and _count(
                trace, f"samples WHERE name = {engine.literal(name)}"
            ):
                yield name


def _reasons(trace: "Trace", sources: tuple[str, ...]) -> Iterator[str]:
    """An item's notice has its name, and perf's then list the events that they are about."""
    for kind, _, message in trace.notices():
        detail = message.partition(" (")[2][:-1] if kind.startswith("item_") else ""
        item, _, said = detail.partition(": ")
        events = said.partition(": ")[0].split(", ") if item == "perf" and ": " in said else []
        for source in sources:
            is_about = not events or any(is_selected(item, name, [source]) for name in events)
            if source.partition("/")[0] == item and is_about:
                yield detail
