"""Write one Parquet file, encoded for times and labels."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from spanloom.store import folders
from spanloom.store.manifest import Part


def write_part(path: Path, table: pa.Table) -> Part:
    """Returns once the file is on disk."""
    labels = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    numbers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    rising = [
        name for name in numbers if name.endswith(("start_ns", "time_ns", "_id", "correlation"))
    ]
    pq.write_table(
        table.unify_dictionaries(),
        path.absolute(),  # or pyarrow would expand a leading ~
        compression="zstd",
        compression_level=1,
        use_dictionary=labels,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=rising,
        store_schema=False,
        write_batch_size=8192,
    )
    folders.sync(path)
    return Part(file=path.name, rows=table.num_rows, bytes=path.stat().st_size)
