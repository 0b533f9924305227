"""Collectives: each source's own, then matched across ranks for bandwidth, stragglers and clocks.

In a matched collective, the rank that spent the least time came last, and the others waited for
the difference. That needs no common clock.
"""

from spanloom.analysis.work import in_scope, spans_that_are, steady, with_step, work
from spanloom.analysis.workbook import Workbook, table

_KINDS = (
    "allreduce|allgather|reducescatter|alltoall|barrier|broadcast|"
    "sendrecv|send|recv|receive|reduce|gather|scatter|permute"
)
# In the others some ranks need not wait, or only two take part.
_ALL_WAIT = "('allreduce', 'allgather', 'reducescatter', 'alltoall', 'barrier')"
_END_TOGETHER = "('allreduce', 'allgather', 'reducescatter')"


def _all_calls(book: Workbook) -> str:
    """A device's where the rank has any, since the host's then only launch them."""
    on_hosts = with_step(book, spans_that_are(book, "host_communication"), "start_ns")
    on_devices = f"(FROM {work(book)} WHERE type = 'communication')"
    return f"""(
        SELECT rank, step, span_id, track_id, start_ns, end_ns,
               coalesce(origin_ns, start_ns) AS asked_ns
        FROM {on_devices} UNION ALL
        SELECT rank, step, span_id, track_id, start_ns, end_ns, start_ns
        FROM {in_scope(book, on_hosts, "start_ns")}
        ANTI JOIN (SELECT DISTINCT rank FROM {on_devices}) USING (rank))"""


@table
def bare_collectives(book: Workbook) -> str:
    return f"FROM {_all_calls(book)}"


@table
def collective_calls(book: Workbook) -> str:
    own, kept = bare_collectives(book), bare_collectives(steady(book))
    return f"""
        WITH described AS (
            SELECT span_id, regexp_extract(regexp_replace(lower(
                       coalesce({book.fact("collective")}, name)), '[-_]', '', 'g'),
                       '{_KINDS}') AS kind,
                   coalesce({book.fact("group")}, '') AS "group",
                   {book.fact("group_size")} AS group_size,
                   {book.fact("sequence")} AS sequence, {book.fact("elements")} AS elements,
                   lower({book.fact("element_type")}) AS type
            FROM (FROM {book.spans} {"" if book.has(own) else "LIMIT 0"})
            WHERE {book.is_a("communication", "host_communication")})
        SELECT rank, step, if(kind = '', 'other', kind) AS kind, "group", group_size, sequence,
               if(elements BETWEEN 0 AND 1e15, elements, NULL) * CASE
                   WHEN type IN ('double', 'long') THEN 8 WHEN type IN ('float', 'int') THEN 4
                   WHEN type IN ('half', 'short') THEN 2
                   WHEN type IN ('byte', 'char', 'bool') THEN 1
                   ELSE TRY_CAST(regexp_extract(type, '\\d+') AS UTINYINT) // 8 END AS size_bytes,
               start_ns, end_ns, asked_ns, span_id, track_id,
               span_id IN (SELECT span_id FROM {kept}) AS is_steady
        FROM {own} JOIN described USING (span_id)"""


# The rest are about all sources, whose calls are in the table `collective_calls`.

MATCHING = f"""
    -- A batch is a step, by its name, since ranks may have recorded different ones; or a `Seq`.
    -- Either can come again, after a restart.
    CREATE TABLE numbered AS
    SELECT *, end_ns - start_ns AS duration_ns,
           coalesce(sequence, row_number() OVER (batches ORDER BY asked_ns, span_id) - 1) AS number,
           count(*) OVER batches AS batch_size
    FROM (SELECT *, if(sequence IS NULL, step_name, sequence || ' ' || row_number() OVER (
                    PARTITION BY rank, "group", kind, sequence ORDER BY asked_ns, span_id)) AS batch
          FROM collective_calls LEFT JOIN (
              SELECT rank, step, name || ' ' || row_number() OVER (
                         PARTITION BY rank, name ORDER BY step) AS step_name
              FROM step_list) USING (rank, step))
    WINDOW batches AS (PARTITION BY rank, "group", kind, batch);

    CREATE TABLE matched AS
    SELECT *, count(*) OVER peers AS ranks, min(duration_ns) OVER peers AS least_ns,
           min(span_id) OVER peers AS match_id
    FROM (FROM numbered WHERE kind IN {_ALL_WAIT}
          WINDOW batches AS (PARTITION BY "group", kind, batch)
          QUALIFY min(batch_size) OVER batches = max(batch_size) OVER batches)
    WINDOW peers AS (PARTITION BY "group", kind, batch, number)
    QUALIFY count(DISTINCT rank) OVER peers = ranks AND ranks > 1;

    -- Collectives that overlap on a rank wait through the same time, which counts once.
    CREATE TABLE waited AS
    SELECT *, greatest(0, end_ns - least_ns - greatest(start_ns, max(end_ns - least_ns) OVER (
                  PARTITION BY rank ORDER BY start_ns, span_id
                  ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))) AS own_wait_ns
    FROM matched;

    CREATE TABLE late AS
    SELECT min(step) AS step, any_value(kind) AS kind, any_value("group") AS "group",
           any_value(number) AS number, any_value(ranks) AS ranks,
           arg_min(rank, (duration_ns, rank)) AS last_rank, any_value(least_ns) AS duration_ns,
           (sum(own_wait_ns) // (count(*) - 1))::BIGINT AS wait_ns,
           arg_min(start_ns, (duration_ns, rank)) AS start_ns,
           arg_min(span_id, (duration_ns, rank)) AS span_id, bool_and(is_steady) AS is_steady
    FROM waited GROUP BY match_id
"""

UNMATCHED = f"""
    SELECT count(*) FROM (FROM numbered WHERE kind IN {_ALL_WAIT}) ANTI JOIN matched USING (span_id)
    WHERE (SELECT count(DISTINCT rank) FROM numbered) > 1"""

BANDWIDTH = """
    WITH each AS (
        SELECT kind, size_bytes, coalesce(group_size, ranks) AS members,
               coalesce(least_ns, n.duration_ns) AS transfer_ns, n.duration_ns
        FROM numbered n LEFT JOIN (SELECT span_id, ranks, least_ns FROM matched) USING (span_id)),
    sized AS (
        SELECT kind, (2 ** floor(log2(nullif(greatest(size_bytes, 0), 0))))::BIGINT AS from_bytes,
               count(*) AS count, TRY_CAST(sum(size_bytes) AS BIGINT) AS total_bytes,
               sum(duration_ns)::BIGINT AS total_ns,
               sum(duration_ns - transfer_ns)::BIGINT AS wait_ns,
               round(total_bytes / nullif(sum(transfer_ns), 0), 2) AS gb_per_s,
               round(sum(size_bytes * CASE
                   WHEN kind = 'allreduce' THEN 2 * (members - 1) / members
                   WHEN kind IN ('allgather', 'reducescatter', 'alltoall')
                       THEN (members - 1) / members
                   ELSE 1 END) / nullif(sum(transfer_ns), 0), 2) AS bus_gb_per_s
        FROM each GROUP BY 1, 2)
    FROM sized ORDER BY total_ns DESC, kind, from_bytes"""

LATE = "SELECT * EXCLUDE (is_steady) FROM late ORDER BY wait_ns DESC, span_id"

STRAGGLERS = """
    SELECT step, last_rank AS rank, count(*) AS times_last, sum(wait_ns)::BIGINT AS wait_ns,
           round(sum(wait_ns) / nullif(sum(sum(wait_ns)) OVER (PARTITION BY step), 0),
           3) AS wait_share,
           arg_max(span_id, (wait_ns, span_id)) AS span_id
    FROM {late} WHERE wait_ns > 0 GROUP BY step, last_rank
    QUALIFY row_number() OVER (PARTITION BY step ORDER BY sum(wait_ns) DESC, last_rank) = 1
    ORDER BY step"""

# For each pair of clocks: how much later the second's collectives end, and how much that varies.
OFFSETS = f"""
    WITH ends AS (
        SELECT match_id, clock, min(end_ns) AS end_ns FROM matched JOIN clocks USING (source)
        WHERE kind IN {_END_TOGETHER} GROUP BY ALL),
    firsts AS (SELECT match_id, min(clock) AS first, arg_min(end_ns, clock) AS first_ns FROM ends
    GROUP BY 1)
    SELECT first, clock, quantile_disc(end_ns - first_ns, 0.5), mad(end_ns - first_ns)::BIGINT,
           count(*) AS count
    FROM ends JOIN firsts USING (match_id) WHERE clock <> first GROUP BY ALL ORDER BY count DESC,
        1, 2"""
