"""Interval arithmetic, as SQL over rows with `start_ns` and `end_ns`."""


def unions(rows: str, keys: str, **sets: str) -> str:
    """For each value of `keys`: its extent, and the length of each set's union.

    A set is a condition on a row.
    """
    added = ", ".join(
        f"""if({holds}, greatest(0, end_ns - greatest(
                start_ns, max(if({holds}, end_ns, NULL)) OVER earlier)), 0) AS {name}"""
        for name, holds in sets.items()
    )
    return f"""
        SELECT {keys}, min(start_ns) AS start_ns, max(end_ns) AS end_ns, count(span_id) AS count,
               {", ".join(f"sum({name})::BIGINT AS {name}" for name in sets)}
        FROM (SELECT {keys}, span_id, start_ns, end_ns, {added} FROM {rows} WINDOW {_earlier(keys)})
        GROUP BY {keys}"""


def after_gaps(rows: str, keys: str) -> str:
    """The rows that start after all earlier ones have ended, which was at `gap_start_ns`."""
    return f"""
        SELECT *, max(end_ns) OVER earlier AS gap_start_ns FROM {rows}
        WINDOW {_earlier(keys)} QUALIFY gap_start_ns < start_ns"""


def with_overlap(rows: str, first: str, last: str, others: str, key: str, name: str) -> str:
    """Adds `name`: how much of `first` to `last` the `others` with the same `key` cover."""
    covered = f"""(
        SELECT *, sum(length) OVER (PARTITION BY {key} ORDER BY start_ns) - length AS before
        FROM (SELECT {key}, start_ns, end_ns - start_ns AS length FROM (
              SELECT {key}, greatest(start_ns, max(end_ns) OVER earlier) AS start_ns, end_ns
              FROM {others} WINDOW {_earlier(key)}))
        WHERE length > 0)"""

    def until(side: str, time: str) -> str:
        return f"coalesce({side}.before + least(r.{time} - {side}.start_ns, {side}.length), 0)"

    return f"""
        SELECT r.*, ({until("b", last)} - {until("a", first)})::BIGINT AS {name} FROM {rows} r
        ASOF LEFT JOIN {covered} a ON r.{key} = a.{key} AND r.{first} >= a.start_ns
        ASOF LEFT JOIN {covered} b ON r.{key} = b.{key} AND r.{last} >= b.start_ns"""


def _earlier(keys: str) -> str:
    return f"""earlier AS (PARTITION BY {keys} ORDER BY start_ns, end_ns, span_id
                           ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"""
