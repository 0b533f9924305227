"""Memory over time: from PyTorch's allocator, and from any counter of memory in use."""

from spanloom.analysis.vocabulary import argument
from spanloom.analysis.work import host_spans, places
from spanloom.analysis.workbook import Workbook, table

_POINTS = 200


@table
def memory_levels(book: Workbook) -> str:
    """The allocator's own totals, since allocations before the recording have no event."""
    where = f"""if({argument("Device Type")} = '0', 'CPU', 'device ' || {argument("Device Id")})"""
    totals = " UNION ALL ".join(
        f"""SELECT track_id, time_ns, {where} || ' {kind.lower()}' AS name,
                   {argument(f"Total {kind}", "DOUBLE")} AS level
            FROM {book.trace.stored("marks")} WHERE name = '[memory]'"""
        for kind in ("Allocated", "Reserved")
    )
    rows = f"""(
        SELECT rank, name, time_ns AS start_ns, TRY_CAST(level AS BIGINT) AS level_bytes
        FROM ({totals} UNION ALL
              SELECT track_id, time_ns, concat_ws(' ', if(kind = 'device', device, NULL), name),
                     value * 1024 ** position(unit[1] IN 'KMG')
              FROM {book.trace.stored("samples")} JOIN {places(book)} USING (track_id)
              WHERE unit IN ('B', 'KB', 'MB', 'GB')
                  AND regexp_matches(name, '(?i)mem|hbm|ddr|alloc'))
        JOIN {places(book)} USING (track_id) WHERE level_bytes IS NOT NULL AND name IS NOT NULL)"""
    return f"""FROM {host_spans(book, rows)}
               QUALIFY max(level_bytes) OVER (PARTITION BY rank, name) > 0"""


@table
def memory(book: Workbook) -> str:
    return f"""
        SELECT rank, name, max(level_bytes) AS peak_bytes,
               arg_min(level_bytes, (start_ns, level_bytes)) AS first_bytes,
               arg_max(level_bytes, (start_ns, level_bytes)) AS last_bytes,
               arg_max(start_ns, (level_bytes, -start_ns)) AS peak_at_ns
        FROM {memory_levels(book)} GROUP BY ALL ORDER BY peak_bytes DESC, name, rank"""


@table
def memory_over_time(book: Workbook) -> str:
    """The highest level in each of equal stretches, so that no peak is lost."""
    return f"""
        SELECT rank, name, arg_max(start_ns, (level_bytes, -start_ns)) AS start_ns,
               max(level_bytes) AS level_bytes
        FROM {memory_levels(book)} JOIN (
            SELECT rank, name, min(start_ns) AS first_ns, max(start_ns) AS last_ns
            FROM {memory_levels(book)} GROUP BY ALL) USING (rank, name)
        GROUP BY rank, name, (start_ns - first_ns) // ((last_ns - first_ns) // {_POINTS} + 1)
        ORDER BY 1, 2, 3"""
