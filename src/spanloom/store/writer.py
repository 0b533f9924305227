"""Gather batches into parts, and write them in the background."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import pyarrow as pa

from spanloom.model import limits
from spanloom.model.schema import SCHEMAS, Batch
from spanloom.store import manifest
from spanloom.store.parts import part_name, stored_rows, write_metadata, write_part

PART_BYTES = 16 << 20  # in memory


class TraceWriter:
    """Writes one source into an empty folder, which is a trace once `finish` returns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._threads = limits.thread_count()
        self._pool = ThreadPoolExecutor(self._threads, "spanloom-write")
        self._waiting: dict[str, list[pa.RecordBatch]] = {table: [] for table in SCHEMAS}
        self._waiting_bytes = dict.fromkeys(SCHEMAS, 0)
        self._parts: dict[str, list[Future[manifest.Part]]] = {table: [] for table in SCHEMAS}
        self._writing: deque[Future[manifest.Part]] = deque()
        self._span_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        pa.default_memory_pool().release_unused()  # DuckDB comes next, with its own allocator

    def add(self, batch: Batch) -> None:
        self._waiting[batch.table].append(batch.rows)
        self._waiting_bytes[batch.table] += batch.rows.get_total_buffer_size()
        if self._waiting_bytes[batch.table] >= PART_BYTES:
            self._write(batch.table)
            while len(self._writing) > self._threads:  # holds the source back, to bound memory
                self._writing.popleft().result()

    def finish(
        self,
        name: str,
        format: str,
        metadata: Mapping[str, object],
        file: list[int] | None = None,
        job: manifest.Job | None = None,
    ) -> None:
        for table in sorted(SCHEMAS, key=self._waiting_bytes.__getitem__, reverse=True):
            if self._waiting[table] or not self._parts[table]:
                self._write(table)
        metadata_file = write_metadata(self._folder, metadata)
        parts = {table: [part.result() for part in self._parts[table]] for table in SCHEMAS}
        source = manifest.Source(name=name, format=format, metadata=metadata_file, parts=parts)
        if file:
            source["file"] = file
        manifest.write(self._folder, [source], job)

    def _write(self, table: str) -> None:
        rows = stored_rows(table, self._waiting[table], self._span_count)
        self._waiting[table], self._waiting_bytes[table] = [], 0
        self._span_count += rows.num_rows if table == "spans" else 0
        path = self._folder / part_name(table, len(self._parts[table]))
        part = self._pool.submit(write_part, path, rows)
        self._parts[table].append(part)
        self._writing.append(part)
