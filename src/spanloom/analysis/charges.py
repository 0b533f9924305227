"""Device time by what launched it: operator, input shapes, module and user span; and host time."""

from spanloom.analysis.enclosing import enclosing
from spanloom.analysis.vocabulary import IS_RECORDED_STEP
from spanloom.analysis.work import (
    LONGEST_NS,
    flows_of,
    host_spans,
    launched,
    named,
    places,
    spans_that_are,
    work,
)
from spanloom.analysis.workbook import MOST_ROWS, Workbook, shared, table

_FORWARD, _MAIN = 1 << 38, 1 << 39  # added to a span's id, for the other moments that it needs
# Without the step's number or an object's address, which differ where nothing else does.
STEADY_NAME = r"""if(starts_with(name, 'ProfilerStep#') OR contains(name, ' at 0x'),
                     regexp_replace(name, '^(ProfilerStep#)\d+$| at 0x[0-9a-f]+', '\1'), name)"""


def is_operator(book: Workbook) -> str:
    return f"{book.is_a('operator')} AND {book.is_no('step', 'annotation', 'task')}"


@shared
def launchers(book: Workbook) -> str:
    """The spans around each activity's origin.

    A backward operator takes the module of its forward one. A thread in no user span, such as
    autograd's, takes that of its process's main thread.
    """
    book.database.execute(f"""
        CREATE TABLE backward AS
        SELECT span_id, from_track, from_ns FROM {spans_that_are(book, "operator")}
        JOIN {flows_of(book, "'fwdbwd'")} USING (track_id, start_ns)""")
    moments = f"""(
        SELECT span_id AS id, origin_track AS track_id, origin_ns AS time_ns FROM {launched(book)}
        UNION ALL SELECT span_id + {_FORWARD}, from_track, from_ns FROM backward
        UNION ALL SELECT span_id + {_MAIN}, main.track_id, origin_ns FROM {launched(book)} a
        JOIN {places(book)} own ON own.track_id = origin_track
        JOIN {places(book)} main ON main.pid = own.pid AND main.stream = main.pid
         AND main.kind = 'thread' AND main.rank = own.rank AND main.track_id <> own.track_id)"""
    found = enclosing(
        book,
        moments,
        backward_id="span_id IN (SELECT span_id FROM backward)",
        gradient_id=book.is_a("backward"),
        module_id=book.is_a("module"),
        user_id=f"{book.is_a('annotation')} AND {book.is_no('step', 'task')}",
        operator_id=is_operator(book),
    )
    return f"""
        SELECT own.id AS span_id, own.operator_id,
               coalesce(own.backward_id, own.gradient_id) IS NOT NULL AS is_backward,
               coalesce(forward.module_id, own.module_id) AS module_id,
               coalesce(own.user_id, main.user_id) AS user_id
        FROM (FROM {found} WHERE id < {_FORWARD}) own
        LEFT JOIN {found} forward ON forward.id = own.backward_id + {_FORWARD}
        LEFT JOIN {found} main ON main.id = own.id + {_MAIN}"""


@table
def charged(book: Workbook) -> str:
    """Work outside any operator, such as a CUDA graph's, goes to the call that launched it."""
    return f"""
        SELECT rank, device, span_id, type, end_ns - start_ns AS device_ns, module_id, user_id,
               coalesce(operator_id, launch_id) AS operator_id, is_backward
        FROM {work(book)} LEFT JOIN {launchers(book)} USING (span_id)"""


def _by(book: Workbook, key: str, title: str, none: str) -> str:
    sums = f"""(
        SELECT rank, {key}, count(*) AS activities, sum(device_ns) AS device_ns,
               coalesce(sum(device_ns) FILTER (is_backward), 0) AS backward_ns
        FROM {charged(book)} GROUP BY ALL)"""
    return f"""
        SELECT rank, replace(name, 'nn.Module: ', '') AS {title}, count({key}) AS calls,
               sum(activities)::BIGINT AS activities, sum(device_ns)::BIGINT AS device_ns,
               sum(backward_ns)::BIGINT AS backward_ns
        FROM (FROM {named(book, sums, key)} UNION ALL SELECT *, '({none})' FROM {sums}
        WHERE {key} IS NULL)
        GROUP BY rank, name QUALIFY sum(count({key})) OVER () > 0
        ORDER BY 5 DESC, 2, rank LIMIT {MOST_ROWS}"""


@table
def operators(book: Workbook) -> str:
    return _by(book, "operator_id", "operator", "no launch recorded")


@table
def modules(book: Workbook) -> str:
    return _by(book, "module_id", "module", "in no module")


@table
def user_spans(book: Workbook) -> str:
    return _by(book, "user_id", "span", "in no span")


@table
def shaped(book: Workbook) -> str:
    columns = f"name AS operator, replace({book.fact('shapes')}, e'\\r\\n', '') AS input_shapes"
    rows = spans_that_are(book, "operator", columns=columns, where="contains(args, 'Input Dims')")
    return f"FROM {host_spans(book, rows)}"


@table
def shapes(book: Workbook) -> str:
    return f"""
        SELECT rank, operator, input_shapes, count(*) AS calls,
               coalesce(sum(own_ns), 0)::BIGINT AS device_ns,
               sum(end_ns - start_ns)::BIGINT AS host_ns
        FROM {shaped(book)} LEFT JOIN (
            SELECT operator_id AS span_id, sum(device_ns) AS own_ns FROM {charged(book)}
            GROUP BY ALL)
        USING (span_id)
        GROUP BY ALL ORDER BY device_ns DESC, host_ns DESC, operator, input_shapes, rank
        LIMIT {MOST_ROWS}"""


@table
def kernel_shapes(book: Workbook) -> str:
    rows = f"""(SELECT c.rank, c.span_id, device_ns, operator, input_shapes
                FROM {charged(book)} c JOIN {shaped(book)} s ON s.span_id = operator_id)"""
    return f"""
        SELECT rank, name, operator, input_shapes, count(*) AS count,
               sum(device_ns)::BIGINT AS total_ns
        FROM {named(book, rows)} GROUP BY ALL
        ORDER BY total_ns DESC, name, operator, input_shapes, rank LIMIT {MOST_ROWS}"""


def host_rows(book: Workbook) -> str:
    """The program's finished spans, with their self time."""
    return f"""(
        SELECT rank, name, start_ns, duration_ns, self_ns,
               {book.is_a("wait", "host_communication")} AS is_waiting
        FROM {book.trace.nested_spans()}
        JOIN (SELECT track_id, rank FROM {places(book)} WHERE kind <> 'device') USING (track_id)
        WHERE duration_ns < {LONGEST_NS} AND NOT ({IS_RECORDED_STEP})
          AND {book.is_no("internal", "profiler", "compute", "communication", "copy")})"""


@table
def host(book: Workbook) -> str:
    return f"""
        SELECT rank, {STEADY_NAME} AS name, sum(count)::BIGINT AS count,
               sum(total_ns)::BIGINT AS total_ns, sum(self_ns)::BIGINT AS self_ns,
               bool_or(is_waiting) AS is_waiting
        FROM (SELECT rank, name, count(*) AS count, sum(duration_ns) AS total_ns,
                     sum(self_ns) AS self_ns, bool_or(is_waiting) AS is_waiting
              FROM {host_spans(book, host_rows(book))} GROUP BY ALL)
        GROUP BY 1, 2 ORDER BY 5 DESC, 2, 1 LIMIT {MOST_ROWS}"""
