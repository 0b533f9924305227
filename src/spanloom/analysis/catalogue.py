"""The analyses by name, and how one source's tables are worked out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from spanloom.analysis import (
    ascend,
    charges,
    collectives,
    critical,
    devices,
    inference,
    memory,
    profile,
    symptoms,
    tiles,
    work,
)
from spanloom.analysis.answers import Tables
from spanloom.analysis.workbook import Recipe, Scope, Workbook
from spanloom.model import engine
from spanloom.model.parallel import in_parallel
from spanloom.store.stored import StoredTrace

_MEMORY_BYTES = 512 << 20

RECIPES: dict[str, Recipe] = {
    recipe.__name__: recipe
    for recipe in (
        devices.breakdown,
        devices.steps,
        devices.idle,
        devices.stream_idle,
        devices.kernels,
        devices.launches,
        devices.queues,
        devices.copies,
        charges.operators,
        charges.modules,
        charges.user_spans,
        charges.shapes,
        charges.kernel_shapes,
        charges.host,
        inference.inferences,
        inference.layers,
        inference.backends,
        inference.workload_gaps,
        tiles.tiles,
        tiles.kernel_calls,
        tiles.tile_traffic,
        tiles.tile_symptoms,
        memory.memory,
        memory.memory_over_time,
        critical.critical_path,
        critical.critical_pieces,
        ascend.op_statistic,
        ascend.step_trace_time,
        collectives.collective_calls,
        symptoms.symptoms,
        symptoms.windows,
        symptoms.doubts,
        profile.name_counts,
        profile.name_times,
        work.step_list,
    )
} | {
    "steady_host": lambda book: charges.host(work.steady(book)),
    "steady_kernels": lambda book: devices.kernels(work.steady(book)),
}

# From a trace, each source's scope and the names of recipes, to each source's tables.
Runner = Callable[[StoredTrace, Sequence[Scope], Sequence[str]], list[Tables]]


@contextmanager
def workbook_of(trace: StoredTrace, number: int, scope: Scope) -> Iterator[Workbook]:
    with (
        trace.source(number) as source,
        engine.scratch(trace.name, _MEMORY_BYTES) as (database, scratch),
    ):
        yield Workbook(source, scope, database, scratch)


def tables_in(book: Workbook, names: Sequence[str]) -> Tables:
    return {name: book.database.table(RECIPES[name](book)).to_arrow_table() for name in names}


def tables_of(trace: StoredTrace, number: int, scope: Scope, names: Sequence[str]) -> Tables:
    with workbook_of(trace, number, scope) as book:
        return tables_in(book, names)


def run_here(trace: StoredTrace, scopes: Sequence[Scope], names: Sequence[str]) -> list[Tables]:
    return in_parallel(
        "Analysing", lambda job: tables_of(trace, *job, names), list(enumerate(scopes))
    )
