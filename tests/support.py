"""Helpers for tests: events, rows, and a slow, obvious reader to check the fast one against."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal, localcontext
from pathlib import Path

import psutil
import pytest

from spanloom.formats.chrome.reader import ChromeReader
from spanloom.formats.stream import open_text
from spanloom.model.notices import Notices

SPANLOOM = str(Path(sys.executable).with_name("spanloom"))


def event(ph, name="a", ts=0, **fields):
    return {"ph": ph, "name": name, "ts": ts, "pid": 1, "tid": 1} | fields


def span(name, ts, dur, **fields):
    return event("X", name, ts, dur=dur, **fields)


def as_bytes(content):
    if isinstance(content, list | dict):
        content = json.dumps(content)
    return content.encode() if isinstance(content, str) else content


def rows(trace, query):
    table = trace.sql(query)
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def notices(trace):
    """Waits are left out: they depend on the machine's load."""
    query = "SELECT kind, sum(count) FROM notices WHERE kind <> 'buffer_wait' GROUP BY kind"
    return dict(rows(trace, query))


def messages(trace):
    return "\n".join(message for _, _, message in trace.notices())


def value(trace, query):
    ((found,),) = rows(trace, query)
    return found


def needs(is_there, advice):
    """Skip outside CI, where all that can be installed must be."""
    return pytest.mark.skipif(not is_there and not os.environ.get("SPANLOOM_CI"), reason=advice)


can_unshare = needs(
    shutil.which("unshare") and not subprocess.run(["unshare", "-rm", "true"]).returncode,
    "allow user namespaces, and install util-linux",
)


def recording(command, flags="", **options):
    return subprocess.Popen(
        [SPANLOOM, "record", "-o", "run.loom", *shlex.split(flags), *command],
        **{"stdout": subprocess.PIPE, "text": True} | options,
    )


def kill_at_once(processes):
    """All are stopped first, so that none sees another die. One may have ended by itself."""
    for send in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                send(process)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read(content, block_bytes=1 << 16):
    """What the reader gives, without the store: lists of rows by table, notices and metadata."""
    found, tables = Notices(), defaultdict(list)
    stream = open_text(io.BytesIO(as_bytes(content)), "trace", found, lambda size: None)
    with tempfile.TemporaryDirectory() as scratch:
        reader = ChromeReader(stream, "trace", found, Path(scratch), block_bytes)
        for table, batch in reader.batches():
            batch.validate(full=True)
            tables[table] += batch.to_pylist()
    return tables, dict(found.counts), reader.metadata


def parse(text):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads(text, parse_float=Decimal, parse_constant=refuse)


def nanoseconds(microseconds):
    with localcontext(prec=200):
        return round(Decimal(microseconds) * 1000)


def expected_spans(events):
    return [
        (
            str(each.get("pid", "")),
            str(each.get("tid", "")),
            each.get("name", ""),
            each.get("cat", ""),
            nanoseconds(each["ts"]),
            nanoseconds(each["dur"]),
            each.get("args", {}),
        )
        for each in events
        if each.get("ph") == "X"
    ]


def found_spans(tables):
    return [
        (
            tables["tracks"][row["track_id"]]["pid"],
            tables["tracks"][row["track_id"]]["tid"],
            row["name"],
            row["category"],
            row["start_ns"],
            row["duration_ns"],
            parse(row["args"]),
        )
        for row in tables["spans"]
    ]
