"""What `diff` compares: each name's count, and its time in each step."""

from spanloom.analysis.charges import STEADY_NAME, host_rows
from spanloom.analysis.work import (
    host_spans,
    in_scope,
    named,
    steady,
    steps_in_scope,
    with_step,
    work,
)
from spanloom.analysis.workbook import Workbook, table


@table
def name_counts(book: Workbook) -> str:
    return f"""
        SELECT rank, 'host' AS side, name, count(*) AS count
        FROM {host_spans(book, host_rows(book))} GROUP BY ALL UNION ALL
        SELECT rank, 'device', name, count(*) FROM {named(book, work(book))} GROUP BY ALL"""


@table
def name_times(book: Workbook) -> str:
    """Self time on the host, so that nothing counts twice. `step` is null without steps."""
    book = steady(book)
    rows = f"""(
        SELECT rank, step, 'host' AS side, name, self_ns AS ns
        FROM {in_scope(book, with_step(book, host_rows(book), "start_ns"), "start_ns")} UNION ALL
        SELECT rank, step, 'device', name, end_ns - start_ns FROM {named(book, work(book))})"""
    if book.has(finished := f"(FROM {steps_in_scope(book)} WHERE time_ns IS NOT NULL)"):
        rows = f"(FROM {rows} SEMI JOIN {finished} USING (rank, step))"
    return f"""
        SELECT rank, step, side, {STEADY_NAME} AS name, count, total_ns, squares
        FROM (SELECT rank, step, side, name, count(*) AS count, sum(ns)::BIGINT AS total_ns,
                     sum(ns::DOUBLE * ns) AS squares
              FROM {rows} GROUP BY ALL)"""
