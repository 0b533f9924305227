"""Real traces from other tools, against answers worked out elsewhere."""

import gzip
import json

import pytest
from support import expected_spans, found_spans, parse, read, rows

import spanloom


def timelines(corpus):
    for vendor, key in (("kineto", "files"), ("ascend", "timelines")):
        answers = json.loads((corpus / vendor / "expected.json").read_text())[key]
        yield from ((corpus / vendor / name, expected) for name, expected in answers.items())


def test_counts_and_totals_are_exact(corpus):
    for path, expected in timelines(corpus):
        trace, phases = spanloom.open(path), expected["events_by_phase"]
        assert rows(
            trace,
            "SELECT count(*), sum(duration_ns), min(start_ns), "
            "max(start_ns + duration_ns) FROM spans",
        ) == [
            (
                phases["X"],
                *(expected[f"x_{key}_ns"] for key in ("total", "first_start", "last_end")),
            )
        ], path
        assert rows(trace, "SELECT count(*) FROM marks") == [(phases.get("i", 0),)]
        assert rows(trace, "SELECT count(*) FROM samples") == [(phases.get("C", 0),)]
        arrivals = phases.get("f", 0) + phases.get("t", 0)
        assert rows(trace, "SELECT count(to_ns) FROM flows") == [(arrivals,)]
        assert rows(trace, "SELECT DISTINCT rank FROM tracks") == [(expected.get("rank"),)]
        assert trace.notices() == []
        if by_category := expected.get("x_by_category"):
            found = rows(trace, "SELECT category, count(*), sum(duration_ns) FROM spans GROUP BY 1")
            assert {name: {"count": n, "total_ns": ns} for name, n, ns in found} == by_category


def test_every_span_matches_pythons_json(corpus):
    for path, _ in timelines(corpus):
        content = path.read_bytes()
        document = parse(gzip.decompress(content) if path.suffix == ".gz" else content)
        events = document if isinstance(document, list) else document.pop("traceEvents")
        tables, _, metadata = read(content)
        assert found_spans(tables) == expected_spans(events), path
        assert list(metadata) == ([] if isinstance(document, list) else list(document))


def test_awkward_files(corpus):
    for name, expected in json.loads((corpus / "awkward/expected.json").read_text()).items():
        path = corpus / "awkward" / name
        if expected.get("refuse"):
            with pytest.raises(spanloom.TraceError, match="not a trace"):
                spanloom.open(path)
            continue
        trace = spanloom.open(path)
        found = rows(trace, "SELECT name, duration_ns, args FROM spans WHERE NOT unfinished")
        assert len(found) == expected["spans"], name
        assert sum(duration for _, duration, _ in found) == expected["total_ns"], name
        assert {name for name, _, _ in found} >= set(expected["names"]), name
        assert all(isinstance(parse(args), dict) for _, _, args in found), name
        assert bool(trace.notices()) == expected["notice"], name
        whole = read(path.read_bytes())
        for block_bytes in range(16, 400, 7):
            assert read(path.read_bytes(), block_bytes) == whole, (name, block_bytes)


def test_other_vendor_files_are_refused(corpus):
    others = [*corpus.glob("ascend/**/communication*.json"), *corpus.glob("ascend/**/*.csv")]
    assert others
    for path in others:
        with pytest.raises(spanloom.TraceError, match="not a trace"):
            spanloom.open(path)
