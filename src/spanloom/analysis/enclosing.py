"""Which spans hold which moments. SQL can find the last to start, but not the last still open."""

import pyarrow as pa

from spanloom.analysis._enclosing import Enclosing, label
from spanloom.analysis.workbook import Workbook
from spanloom.model import engine
from spanloom.store._order import events_of, sort
from spanloom.store.order import Order


def enclosing(book: Workbook, moments: str, **kinds: str) -> str:
    """A table with each moment's `id` and, for each kind, the id of the innermost such span.

    `moments` has `id`, `track_id` and `time_ns`. A kind is SQL over a span.
    """
    order, sink = Order(book.scratch), Enclosing(len(kinds))
    bits = " + ".join(f"if({is_one}, {2 << at}, 0)" for at, is_one in enumerate(kinds.values()))
    events = book.database.sql(f"""
        WITH moments AS MATERIALIZED (FROM {moments} WHERE track_id IS NOT NULL)
        SELECT track_id, time_ns, 0::BIGINT, id, 0::BIGINT FROM moments
        UNION ALL
        SELECT track_id, start_ns, duration_ns, span_id, ({bits})::BIGINT AS kind
        FROM {book.spans} WHERE kind > 0 AND duration_ns IS DISTINCT FROM 0
          AND track_id IN (SELECT track_id FROM moments)""")
    for batch in events.to_arrow_reader(engine.BATCH_ROWS):
        tracks, starts, durations, ids, numbers = batch.columns
        label(run := events_of(tracks, starts, durations, 0), ids, numbers)
        sort(run)
        order.keep(run)
    names, name = ["id", *kinds], book.new_name()
    book.database.execute(f"CREATE TABLE {name} ({' BIGINT, '.join(names)} BIGINT)")
    for _ in order.feed(sink):
        found = engine.as_stream(pa.table(sink.take_columns(), names))
        book.database.from_arrow(found).insert_into(name)
    return name
