"""Work out the summary page's tables in turns, so that it can show those that are ready."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial

from spanloom.analysis.analyze import analyze
from spanloom.analysis.answers import Tables
from spanloom.analysis.catalogue import Runner, run_here, tables_in, workbook_of
from spanloom.analysis.listing import TITLES
from spanloom.analysis.summary import summarize
from spanloom.analysis.workbook import Scope, Workbook
from spanloom.store.stored import StoredTrace
from spanloom.viewer.scene import Scene, Summed
from spanloom.viewer.sections import TOP

# The cheap ones first. Later ones build on what earlier ones have left in the workbook.
_ANALYSES = (
    "tiles",
    "kernel_calls",
    "tile_traffic",
    "inferences",
    "layers",
    "backends",
    "workload_gaps",
    "memory",
    "memory_over_time",
    "breakdown",
    "kernels",
    "copies",
    "steps",
    "launches",
    "collectives",
    "stragglers",
    "late_collectives",
    "critical_path",
    "remarks",
    "idle",
    "findings",
    "operators",
    "modules",
    "user_spans",
    "shapes",
    "queues",
)
_MANY_SPANS = 1 << 22  # with fewer, all are ready in seconds, and sooner together


def work_out(scene: Scene) -> Summed:
    """Keeps `scene.summed` up to date meanwhile."""
    with ExitStack() as cleanups:
        turns = _turns(scene, cleanups)
        summed = scene.summed = Summed({}, list(turns))
        for turn in turns.values():
            summed = scene.summed = Summed(summed.tables | turn(), summed.coming[1:])
    return summed


def _turns(scene: Scene, cleanups: ExitStack) -> dict[str, Callable[[], Tables]]:
    trace, run = scene.trace, scene.snapshot.run
    turns: dict[str, Callable[[], Tables]] = {
        "Time by name and by track": partial(summarize, trace, TOP)
    }
    if scene.snapshot.comparison:
        return turns
    # A workbook for each of several sources would take too much memory.
    if run or len(trace.manifest["sources"]) > 1 or trace.row_count("spans") < _MANY_SPANS:
        together = partial(analyze, trace, _ANALYSES, Scope(), run or run_here)
        return turns | {"Findings and analyses": together}
    run = _in_one_workbook(cleanups)
    return turns | {
        TITLES[name]: partial(analyze, trace, [name], Scope(), run) for name in _ANALYSES
    }


def _in_one_workbook(cleanups: ExitStack) -> Runner:
    """For one source. What analyses share is worked out once, though they are asked for apart."""

    @cache
    def opened(trace: StoredTrace, scope: Scope) -> Workbook:
        return cleanups.enter_context(workbook_of(trace, 0, scope))

    def run(trace: StoredTrace, scopes: Sequence[Scope], names: Sequence[str]) -> list[Tables]:
        return [tables_in(opened(trace, *scopes), names)]

    return run
