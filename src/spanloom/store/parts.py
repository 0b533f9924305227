"""Write and read the files that a manifest names."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spanloom.model._columns import as_labels, counting
from spanloom.model.errors import TraceError
from spanloom.model.schema import SCHEMAS
from spanloom.store import folders
from spanloom.store.manifest import METADATA_NAME, Part

_SPAN_ID = pa.field("span_id", pa.int64(), nullable=False)
_FEW_LABELS = 10_000


def part_name(table: str, number: int) -> str:
    return f"{table}-0-{number:06}.parquet"


def part_number(name: str) -> int:
    return int(name.removesuffix(".parquet").rpartition("-")[2])


def stored_rows(table: str, batches: list[pa.RecordBatch], first_span_id: int) -> pa.Table:
    rows = pa.Table.from_batches(batches, SCHEMAS[table])
    if table != "spans":
        return rows
    return rows.add_column(0, _SPAN_ID, counting(first_span_id, rows.num_rows))


def write_metadata(folder: Path, metadata: Mapping[str, object]) -> str:
    (folder / METADATA_NAME).write_text(json.dumps(metadata))
    folders.sync(folder / METADATA_NAME)
    return METADATA_NAME


def write_part(path: Path, table: pa.Table) -> Part:
    """Returns once the file is on disk."""
    labels = [field.name for field in table.schema if _repeats(table[field.name])]
    for name in labels:
        table = table.set_column(
            table.schema.get_field_index(name), table.field(name), table[name].unify_dictionaries()
        )
    numbers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
    rising = [
        name for name in numbers if name.endswith(("start_ns", "time_ns", "_id", "correlation"))
    ]
    pq.write_table(
        table,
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


def _repeats(column: pa.ChunkedArray) -> bool:
    """A dictionary of labels that are mostly distinct saves nothing, and is slow to make."""
    return pa.types.is_dictionary(column.type) and sum(
        len(chunk.dictionary) for chunk in column.chunks
    ) <= max(_FEW_LABELS, len(column) // 2)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what goes wrong with a part's content into one line about it."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise TraceError(f"{path}: cannot be read ({' '.join(str(error).split())})") from error


def read_batches(
    path: Path, count: int, columns: Sequence[str], size: int
) -> Iterator[pa.RecordBatch]:
    labels = [name for name in columns if name in ("name", "category", "unit")]
    with reading(path):
        described = pq.read_metadata(path)
        if described.num_rows != count:
            raise ValueError("the manifest gives another number of rows")
        plain = [name for name in labels if count and not _has_dictionary(described, name)]
        coded = [name for name in labels if name not in plain]
        with pq.ParquetFile(
            path, metadata=described, read_dictionary=coded, pre_buffer=False
        ) as file:
            for rows in file.iter_batches(size, columns=columns, use_threads=False):
                named = zip(rows.schema.names, rows.columns, strict=True)
                arrays = [as_labels(each) if name in plain else each for name, each in named]
                yield pa.RecordBatch.from_arrays(arrays, rows.schema.names) if plain else rows


def _has_dictionary(described: pq.FileMetaData, name: str) -> bool:
    return all(chunk.has_dictionary_page for chunk in _chunks(described, name))


def column_bytes(path: Path, name: str) -> int:
    """Before compression."""
    with reading(path):
        return sum(chunk.total_uncompressed_size for chunk in _chunks(pq.read_metadata(path), name))


def _chunks(described: pq.FileMetaData, name: str) -> list[pq.ColumnChunkMetaData]:
    column = described.schema.names.index(name)
    return [described.row_group(group).column(column) for group in range(described.num_row_groups)]


def read_rows(table: str, paths: Iterable[Path]) -> list[dict[str, Any]]:
    """For the small tables."""
    rows = []
    for path in paths:
        with reading(path), pq.ParquetFile(path) as file:
            if file.schema_arrow.names != SCHEMAS[table].names:
                raise ValueError("it has other columns")
            found = file.read(use_threads=False)
            if any(found[field.name].null_count for field in SCHEMAS[table] if not field.nullable):
                raise ValueError("a value is missing")
            rows += found.to_pylist()
    return rows


def latest_ns(path: Path) -> int:
    """The last start or time in a part of events."""
    return int(max(each.max for each in _time_statistics(path)))


def earliest_ns(path: Path) -> int:
    return int(min(each.min for each in _time_statistics(path)))


def _time_statistics(path: Path) -> list[pq.Statistics]:
    described = pq.read_metadata(path)
    name = "start_ns" if "start_ns" in described.schema.names else "time_ns"
    return [chunk.statistics for chunk in _chunks(described, name)]
