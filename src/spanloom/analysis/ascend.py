"""The vendor's own CSVs, with its headings and in microseconds."""

import csv
from pathlib import Path

import pyarrow as pa

from spanloom.analysis.work import launched, named, places, steps_in_scope, work
from spanloom.analysis.workbook import Workbook, table
from spanloom.model.errors import TraceError, naming
from spanloom.model.schema import table_of

_IS_NPU = "device LIKE 'NPU%'"
_DEVICE_ID = """TRY_CAST(regexp_extract({}, '\\d+') AS INTEGER) AS "Device_id\""""
_BUCKETS = 1 << 18
_DETAILS = ("kernel_details.csv", "op_summary_*.csv")


@table
def step_trace_time(book: Workbook) -> str:
    """A step owns each of the vendor's overlap spans that starts from its first task to its end."""

    def total(thread: str) -> str:
        return f"coalesce(sum(length) FILTER (thread = '{thread}'), 0)"

    exposed, bubble = total("Communication(Not Overlapped)"), total("receive")
    figures = {
        "Computing": total("Computing"),
        "Communication(Not Overlapped)": exposed,
        "Overlapped": f"{total('Communication')} - {exposed}",
        "Communication": total("Communication"),
        "Free": total("Free"),
        "Stage": f"max(o.start_ns + length) - min(o.start_ns) - {bubble}",
        "Bubble": bubble,
        "Communication(Not Overlapped and Exclude Receive)": f"{exposed} - {bubble}",
        "Preparing": "min(o.start_ns) FILTER (thread IN ('Computing', 'Communication')) - began_ns",
    }
    return f"""
        WITH ranges AS (
            SELECT rank, device, step, name, s.start_ns AS began_ns, min(a.start_ns) AS from_ns,
                   greatest(max(a.end_ns), s.end_ns) AS to_ns
            FROM {launched(book)} a JOIN {steps_in_scope(book)} s USING (rank, step)
            WHERE {_IS_NPU} GROUP BY rank, device, step, name, s.start_ns, s.end_ns),
        scale AS (SELECT greatest(1, quantile_disc(to_ns - from_ns, 0.5),
                                  (max(to_ns) - min(from_ns)) // {_BUCKETS}) AS width FROM ranges),
        owned AS (
            SELECT rank, device, if(process = 'Overlap Analysis', thread, 'receive') AS thread,
                   start_ns, duration_ns AS length
            FROM {book.spans} JOIN (FROM {places(book)} WHERE {_IS_NPU}) USING (track_id)
            WHERE process = 'Overlap Analysis' OR name LIKE 'hcom_receive%')
        SELECT {_DEVICE_ID.format("r.device")},
               TRY_CAST(regexp_extract(name, '\\d+$') AS BIGINT) AS "Step",
               {", ".join(f'({sql}) / 1000 AS "{name}"' for name, sql in figures.items())}, r.rank
        FROM (SELECT *, start_ns // width AS bucket FROM owned, scale) o
        JOIN (SELECT *, unnest(generate_series(from_ns // width, to_ns // width)) AS bucket
              FROM ranges, scale) r
          ON r.rank = o.rank AND r.device = o.device AND r.bucket = o.bucket
         AND o.start_ns BETWEEN from_ns AND to_ns - 1
        GROUP BY r.rank, r.device, step, name, began_ns ORDER BY r.rank, r.device, step"""


@table
def op_statistic(book: Workbook) -> str:
    types = _types_beside(book.trace.origin) if book.has(f"{places(book)} WHERE {_IS_NPU}") else {}
    listed = [{"name": name, "op_type": kind, "core": core} for name, (kind, core) in types.items()]
    known = book.add(table_of(listed, dict.fromkeys(("name", "op_type", "core"), pa.string())))
    guess = """CASE WHEN regexp_matches(name, '^aclnn|_MemSet$') THEN regexp_extract(name, '[^_]*$')
                    WHEN regexp_matches(name, '^trans_.+_\\d+$')
                        THEN regexp_extract(name, '^trans_(.+)_', 1)
                    ELSE regexp_replace(name, '^.*/|(-op)?\\d+$', '', 'g') END"""
    rows = f"(FROM {work(book)} WHERE type = 'compute' AND {_IS_NPU})"
    return f"""
        SELECT {_DEVICE_ID.format("device")}, coalesce(op_type, {guess}) AS "OP Type",
               coalesce(core, 'N/A') AS "Core Type",
               count(*) AS "Count", sum(length) / 1000 AS "Total Time(us)",
               min(length) / 1000 AS "Min Time(us)", round(avg(length) / 1000, 3) AS "Avg Time(us)",
               max(length) / 1000 AS "Max Time(us)",
               round(100 * sum(length) / sum(sum(length)) OVER (PARTITION BY rank, device),
               3) AS "Ratio(%)", rank
        FROM (SELECT *, end_ns - start_ns AS length FROM {named(book, rows)}) LEFT JOIN {known}
            USING (name)
        GROUP BY rank, device, 2, 3 ORDER BY rank, device, 5 DESC, 2, 3"""


def sidecars(timeline: Path | None) -> list[Path]:
    """The vendor's kernel details beside a timeline, which alone hold the types."""
    return [
        path for name in _DETAILS if timeline for path in sorted(timeline.parent.glob(name))[-1:]
    ]


def _types_beside(timeline: Path | None) -> dict[str, tuple[str, str]]:
    types = {}
    for path in sidecars(timeline):
        with naming(path):
            lines = path.read_text("utf-8-sig", "replace").splitlines(keepends=True)
        first = next((at for at, line in enumerate(lines) if "duration" in line.lower()), 0)
        separator = max(",;\t", key="".join(lines[first : first + 1]).count)
        try:
            for row in csv.DictReader(lines[first:], delimiter=separator, restval=""):
                cells = {key.strip().lower(): cell.strip() for key, cell in row.items() if key}
                name, kind, core = (
                    cells.get(ours) or cells.get(theirs, "")
                    for ours, theirs in (
                        ("name", "op name"),
                        ("type", "op type"),
                        ("accelerator core", "task type"),
                    )
                )
                if kind not in ("", "N/A"):
                    types[name] = kind, core
        except csv.Error as error:
            raise TraceError(f"{path}: {error}") from error
    return types
