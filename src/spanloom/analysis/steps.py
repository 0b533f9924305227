"""A trace's steps."""

import pyarrow as pa

from spanloom.analysis.answers import answers
from spanloom.store.stored import StoredTrace

_VERSION = 1
MOST_STEPS = 100_000


def steps_of(trace: StoredTrace) -> pa.Table:
    """The steps of the track that has the most, in order. Names can repeat."""
    query = f"""
        WITH steps AS MATERIALIZED (
            SELECT span_id, track_id, name, start_ns, duration_ns FROM {trace.stored("spans")}
            WHERE regexp_matches(name, '^(ProfilerStep#|Step |Iteration )[0-9]+$'))
        FROM steps WHERE track_id = (
            SELECT track_id FROM steps JOIN {trace.stored("tracks")} USING (track_id)
            GROUP BY track_id, kind ORDER BY kind = 'device', count(*) DESC, track_id LIMIT 1)
        ORDER BY start_ns, span_id LIMIT {MOST_STEPS}"""
    return answers(trace, ("steps", _VERSION), ("steps",), lambda _: {"steps": query})["steps"]
