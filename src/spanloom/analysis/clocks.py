"""Put hosts on one clock, by collectives that end at the same moment on every rank."""

from spanloom.analysis.catalogue import Runner
from spanloom.analysis.collectives import OFFSETS
from spanloom.analysis.combined import combined
from spanloom.analysis.workbook import Scope
from spanloom.store.stored import StoredTrace


def corrections(
    trace: StoredTrace, clocks: list[int], run: Runner
) -> tuple[dict[int, int], int, int]:
    """What to add to each clock that shares collectives with another; the largest spread; and
    the number of sets of clocks that nothing links.

    `clocks` has a number for each source; those of one host share it.
    """
    with combined(trace, Scope(), run) as whole:
        whole.match_collectives()
        whole.database.execute(
            f"""CREATE TABLE clocks AS
                SELECT unnest({clocks}) AS clock, unnest(range({len(clocks)})) AS source"""
        )
        pairs = whole.database.execute(OFFSETS).fetchall()
    added, spread_ns, links = dict[int, int](), 0, 0
    while pairs:
        # The pair with the most collectives that reaches a known clock, or else starts afresh.
        pair = next((each for each in pairs if added.keys() & each[:2]), pairs[0])
        first, second, later_ns, deviation_ns, _ = pair
        if second in added:
            added[first] = added[second] + later_ns
        else:
            added[second] = added.setdefault(first, 0) - later_ns
        spread_ns, links = max(spread_ns, deviation_ns), links + 1
        pairs = [each for each in pairs if not added.keys() >= set(each[:2])]
    return added, spread_ns, len(set(clocks)) - links
