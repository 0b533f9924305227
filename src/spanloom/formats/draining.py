"""Take the rows that a compiled decoder has gathered."""

from collections.abc import Iterator

from spanloom.model.schema import SCHEMAS, Batch


def drained(decoder: object, *tables: str) -> Iterator[Batch]:
    """`decoder` has an `Events` under each table's name, and they are left empty."""
    for table in tables:
        if len(events := getattr(decoder, table)):
            yield Batch.of_columns(table, events.columns(SCHEMAS[table]))
            events.clear()
