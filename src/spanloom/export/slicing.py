"""Cut a trace into stretches of time that each open alone."""

import json
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanloom.export import carried, chrome
from spanloom.export._cuts import Planner, deal, times_of, weigh
from spanloom.export.chrome import Encoded
from spanloom.export.layout import TIME_COLUMNS, Layout, scratch_folder
from spanloom.export.policy import MB, Policy
from spanloom.model import engine
from spanloom.model._columns import array_of
from spanloom.model.errors import SettingsError, TraceError, naming
from spanloom.store import flows, folders
from spanloom.store._order import events_of, sort
from spanloom.store.order import Order
from spanloom.store.stored import StoredTrace

_MOST_SLICES = 100_000
_HELD_BYTES = 48 << 20  # of sorted events, which wait beside the text being encoded
_CARRIED_BYTES = 160  # beside its name and unit


def write_slices(
    trace: StoredTrace, folder: Path, stem: str, policy: Policy, steps: Sequence[int] = ()
) -> dict[str, Any] | None:
    """Returns what the index holds, or None if the trace is too small to slice."""
    index_name = f"{stem}_slices.json"
    with naming(folder):
        earlier = re.compile(rf"{re.escape(stem)}_slice(s|_\d+_\d+)\.json")
        if folder.exists() and (found := next(filter(earlier.fullmatch, os.listdir(folder)), None)):
            raise TraceError(
                f"{folder / found}: already exists; choose another folder, or remove the slices"
            )
    with scratch_folder() as scratch:
        slicer = _Slicer(Layout(trace, scratch), scratch)
        if not slicer.plan(policy, steps):
            return None
        index: dict[str, Any] = {}

        def fill(draft: Path) -> None:
            index.update(slicer.write(draft, stem))
            (draft / index_name).write_text(json.dumps(index, indent=1))
            for name in [*(each["file"] for each in index["slices"]), index_name]:
                (draft / name).rename(folder / name)

        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            folders.build(spent := folder / f".{stem}_slices", fill)
            shutil.rmtree(spent)
    return index


class _Slicer:
    def __init__(self, layout: Layout, scratch: Path) -> None:
        self._layout, self._trace, self._scratch = layout, layout.trace, scratch
        self._stretches: list[Path] = []  # files with the first and last time of each flow

    def plan(self, policy: Policy, steps: Sequence[int]) -> bool:
        opening = len(chrome.opening(self._layout, slice=[_MOST_SLICES] * 2, set="0" * 32))
        fixed = opening + len(chrome.ENDING) + self._carried_bytes()
        room, extra, factor = policy.budget(len(self._layout.threads), fixed)
        order, total, size = Order(self._scratch, by_group=False, held_bytes=_HELD_BYTES), 0, 0

        def weighed(encoded: Encoded) -> tuple[pa.Buffer, int, int]:
            weight = weigh(run := _events(encoded), encoded.sizes, extra, factor)
            sort(run, by_group=False)
            return run, weight, encoded.text.size

        for run, weight, written in chrome.each_encoded(self._layout, "Measuring", weighed):
            order.keep(run)
            total, size = total + weight, size + written
        origin = self._trace.origin
        if (
            max(size, origin.stat().st_size if origin and origin.is_file() else 0)
            < policy.least_bytes
        ):
            return False
        if room <= 0 or total // room >= _MOST_SLICES:
            raise SettingsError(
                f"{self._trace.name}: slices cannot be so small; the names that each "
                f"holds take {fixed / MB:.2f} MB"
            )
        self._add_flows(order)
        planner = Planner(room, total, array_of(list(steps), pa.int64()))
        for _ in order.feed(planner):
            pass
        if planner.heaviest > room:
            raise SettingsError(f"{self._trace.name}: one event is larger than a slice may be")
        self._cuts = planner.finish()
        return True

    def write(self, folder: Path, stem: str) -> dict[str, Any]:
        layout, times, stamp = self._layout, times_of(self._cuts), time.strftime("%Y%m%d%H%M%S")
        paths = [folder / f"{stem}_slice_{n}_{stamp}.json" for n in range(len(times) + 1)]
        starts = chain([layout.carried], carried.at_each(self._trace, layout.carried, times))
        identity = os.urandom(16).hex()
        for number, (path, values) in enumerate(zip(paths, starts, strict=True)):
            opening = chrome.opening(layout, slice=[number, len(paths)], set=identity)
            path.write_bytes(opening + chrome.carried_over(layout, values))
        counts: Counter[tuple[int, str]] = Counter()

        def dealt(each: Encoded) -> tuple[str, list[tuple[int, int, pa.Buffer]]]:
            return each.table, deal(_events(each), each.text, each.sizes, self._cuts)

        for table, shares in chrome.each_encoded(layout, "Slicing", dealt):
            for number, count, text in shares:
                counts[number, table] += count
                with paths[number].open("ab") as file:
                    file.write(text)
        for path in paths:
            with path.open("ab") as file:
                file.write(chrome.ENDING)
        ((parted,),) = self._ask(f"""
            SELECT count(*) FROM {engine.read_parquet(self._stretches)}
            ASOF JOIN (SELECT unnest({times}::BIGINT[]) AS cut_ns) ON end_ns >= cut_ns
            WHERE start_ns < cut_ns""")
        edges = [min([layout.start_ns, *times]), *times, layout.end_ns]
        slices = [
            {
                "file": path.name,
                "start_ns": edges[n],
                "end_ns": edges[n + 1],
                "bytes": path.stat().st_size,
            }
            | {table: counts[n, table] for table in TIME_COLUMNS}
            for n, path in enumerate(paths)
        ]
        return {
            "base_ns": layout.base_ns,
            "moved_spans": layout.moved,
            "parted_flows": parted,
            "slices": slices,
        }

    def _ask(self, query: str) -> list[tuple[Any, ...]]:
        """A database for each question, so that none holds memory beside the encoding."""
        with engine.scratch(self._trace.name) as (database, _):
            return database.execute(query).fetchall()

    def _add_flows(self, order: Order) -> None:
        """Most ids have one start and one finish, and need no sorting to be joined."""
        all_ends = self._trace.stored("flow_ends"), self._trace.row_count("flow_ends")
        is_again = "hash(category, flow_id) IN (SELECT id FROM ids WHERE count > 2)"
        with engine.scratch(self._trace.name) as (database, folder):
            for ends in flows.shares(database, *all_ends, folder / "ends"):
                self._stretches.append(file := self._scratch / f"flows-{len(self._stretches)}")
                database.execute(f"""
                    CREATE OR REPLACE TABLE ids AS
                    SELECT hash(category, flow_id) AS id, min(time_ns) AS start_ns,
                           max(time_ns) AS end_ns,
                           if(count(*) = 2 AND min(role) = max(role), 3, count(*)) AS count
                    FROM {ends} GROUP BY 1 HAVING count(*) > 1;
                    COPY (SELECT start_ns, end_ns FROM ids WHERE count = 2 UNION ALL
                          SELECT least(from_ns, to_ns), greatest(from_ns, to_ns)
                          FROM ({flows.joined(f"(FROM {ends} WHERE {is_again})")})
                          WHERE from_ns IS NOT NULL AND to_ns IS NOT NULL)
                    TO {engine.literal(file)} (FORMAT parquet)""")
            stretches = engine.read_parquet(self._stretches)
            found = database.sql(f"SELECT 0, start_ns, end_ns - start_ns FROM {stretches}")
            for batch in found.to_arrow_reader(engine.BATCH_ROWS):
                tracks, starts, durations = batch.columns
                weigh(run := events_of(tracks, starts, durations, 0), None, 0, 0)
                sort(run, by_group=False)
                order.keep(run)

    def _carried_bytes(self) -> int:
        samples = self._trace.stored("samples")
        ((size,),) = self._ask(f"""
            SELECT sum({_CARRIED_BYTES} + strlen(to_json(name || unit)))
            FROM (SELECT DISTINCT track_id, name, unit FROM {samples})""")
        held = self._layout.carried
        return int(size or 0) + sum(_CARRIED_BYTES + len(json.dumps(each[1:3])) for each in held)


def _events(encoded: Encoded) -> pa.Buffer:
    rows = encoded.rows
    durations = rows["duration_ns"] if encoded.table == "spans" else None
    starts = rows[TIME_COLUMNS[encoded.table]]
    return events_of(rows["track_id"], starts, durations, encoded.number, *encoded.part.shifts)
