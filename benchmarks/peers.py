"""Total time by name with one tool: `peers.py TOOL FILE` prints the top ten as JSON.

Each imports only what it needs, since the whole process is timed.
"""

import json
import os
import sys

QUERY = "SELECT name, sum(duration_ns) AS total_ns FROM spans GROUP BY 1 ORDER BY 2 DESC LIMIT 10"


def open_plain(path):
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.open(path)
    if magic == b"\x28\xb5\x2f\xfd":
        from backports import zstd

        return zstd.open(path)
    return open(path, "rb")


def with_spanloom(path):
    import spanloom

    return [tuple(row.values()) for row in spanloom.open(path).sql(QUERY).to_pylist()], None


def with_duckdb(path):
    """Its fastest form: no detection, and only the three fields that the question needs."""
    import duckdb

    with open_plain(path) as file:
        is_array = file.read(4096).lstrip().startswith(b"[")
        size = file.seek(0, os.SEEK_END)
    if is_array:
        events = """read_json($path, format='array', records=true, auto_detect=false,
            columns={ph: 'VARCHAR', name: 'VARCHAR', dur: 'DECIMAL(18,3)'})"""
    else:
        events = f"""(SELECT unnest(traceEvents, recursive := true) FROM read_json($path,
            format='unstructured', records=true, auto_detect=false, maximum_object_size={size + 1},
            columns={{traceEvents: 'STRUCT(ph VARCHAR, name VARCHAR, dur DECIMAL(18,3))[]'}}))"""
    query = f"""SELECT name, (sum(dur) * 1000)::BIGINT FROM {events}
                WHERE ph = 'X' GROUP BY 1 ORDER BY 2 DESC LIMIT 10"""
    return duckdb.execute(query, {"path": path}).fetchall(), None


def with_orjson(path):
    from collections import Counter

    import orjson

    with open_plain(path) as file:
        document = orjson.loads(file.read())
    totals = Counter()
    for event in document if isinstance(document, list) else document["traceEvents"]:
        if event.get("ph") == "X":
            totals[event["name"]] += float(event.get("dur", 0))
    return [(name, round(total * 1000)) for name, total in totals.most_common(10)], None


def with_perfetto(path):
    from trace_processor import TraceProcessor

    with TraceProcessor() as processor, open_plain(path) as file:
        processor.load(file)
        top = processor.query(
            "SELECT name, sum(dur) FROM slice GROUP BY 1 ORDER BY 2 DESC LIMIT 10"
        )
        lost = processor.query(
            "SELECT name, value FROM stats WHERE value > 0 AND severity != 'info'"
        )
    return top, ", ".join(f"{name}={count:,}" for name, count in lost) or None


def with_hta(path):
    from hta.common.trace import Trace

    trace = Trace(trace_files={0: os.path.abspath(path)}, trace_dir=os.path.dirname(path))
    trace.parse_traces(use_multiprocessing=False)
    totals = trace.get_trace(0).groupby("name")["dur"].sum().nlargest(10)
    names = trace.symbol_table.get_sym_table()
    top = [(names[name], round(total * 1000)) for name, total in totals.items()]
    return top, "it rounds to microseconds and leaves out the profiler's own span"


if __name__ == "__main__":
    top, excuse = globals()[f"with_{sys.argv[1]}"](sys.argv[2])
    print(json.dumps({"top": top, "excuse": excuse}))
