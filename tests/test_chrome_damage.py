"""Files as they really arrive: packed, cut off, damaged, or no trace at all."""

import gzip
import json
import random
import zlib

import pytest
from support import as_bytes, found_spans, parse, read, span

from spanloom import TraceError
from spanloom.formats.chrome._event import NESTING
from spanloom.model import limits

try:
    from compression import zstd
except ImportError:
    from backports import zstd

EVENTS = [
    span(f'é{i}"}},{{', i, 1.5, args={"list": [{"name": "x"}, None], "n": -1e-3}) for i in range(4)
]
TEXTS = [json.dumps(each, ensure_ascii=False) for each in EVENTS]
OBJECT = f'{{"rank": 1,\n"traceEvents": [\n{", ".join(TEXTS)}\n], "after": {{"a": [1]}}}}'.encode()
ARRAY = f"[{', '.join(TEXTS)}]".encode()
BEFORE, AFTER = json.dumps(span("before", 1, 1)).encode(), json.dumps(span("after", 9, 1)).encode()


def names(tables):
    return [row["name"] for row in tables["spans"]]


def read_at_every_boundary(text):
    whole = read(text)
    for block_bytes in range(1, len(text), 5):
        assert read(text, block_bytes) == whole, block_bytes
    return whole


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        zstd.compress,
        lambda text: gzip.compress(text[:99]) + gzip.compress(b"") + gzip.compress(text[99:]),
        lambda text: gzip.compress(text) + bytes(100_000),
        lambda text: zstd.compress(text[:99]) + zstd.compress(text[99:]),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.decode().encode("utf-16"),
        lambda text: b"\n\n  " + text + b"\n\n",
    ],
)
@pytest.mark.parametrize("text", [OBJECT, ARRAY])
def test_packing_changes_nothing(pack, text):
    assert read(pack(text)) == read(text)
    assert read(text)[1] == {}


@pytest.mark.parametrize(
    "text", ["\n".join(TEXTS), "\n".join(TEXTS) + "\n", "[" + ",\n".join(TEXTS) + ",\n"]
)
def test_events_without_brackets(text):
    assert read_at_every_boundary(text.encode()) == read(ARRAY)


def whole_events(text):
    return [
        each["name"]
        for each, written in zip(EVENTS, TEXTS, strict=True)
        if written.encode() in text
    ]


@pytest.mark.parametrize("text", [OBJECT, ARRAY])
@pytest.mark.parametrize("block_bytes", [150, 1 << 16])
def test_cut_at_any_byte(text, block_bytes):
    for size in range(1, len(text)):
        tables, notices, metadata = read(text[:size], block_bytes)
        assert names(tables) == whole_events(text[:size]), size
        assert notices == {"cut_off": 1}, text[:size]
        assert text is ARRAY or not tables["spans"] or metadata["rank"] == 1


@pytest.mark.parametrize("level", [0, 1, 9])
def test_cut_at_any_byte_inside_gzip(level):
    packed = gzip.compress(OBJECT, level)
    for size in range(1, len(packed)):
        tables, notices, _ = read(packed[:size])
        assert names(tables) == whole_events(zlib.decompressobj(31).decompress(packed[:size])), size
        assert notices == {"cut_off": 1}


def test_cut_inside_zstd_keeps_the_whole_blocks():
    packer = zstd.ZstdCompressor()
    first = packer.compress(OBJECT[:400], packer.FLUSH_BLOCK)
    packed = first + packer.compress(OBJECT[400:], packer.FLUSH_FRAME)
    for size in range(1, len(packed)):
        tables, notices, _ = read(packed[:size])
        assert size < len(first) or len(tables["spans"]) >= len(whole_events(OBJECT[:400])) > 0
        assert notices == {"cut_off": 1}


def test_a_large_cut_gzip_gives_all_that_zlib_can():
    source = random.Random(0)
    packed = gzip.compress(as_bytes([span("a", source.random(), 1) for _ in range(60_000)]), 6)
    for size in source.sample(range(len(packed)), 6):
        text = zlib.decompressobj(31).decompress(packed[:size])
        assert len(read(packed[:size])[0]["spans"]) == text.count(b"}")


@pytest.mark.parametrize(
    "damage", [lambda packed: packed[:-8] + b"12345678", lambda packed: packed + b"junk" * 9]
)
def test_damage_after_the_data_loses_nothing(damage):
    tables, notices, _ = read(damage(gzip.compress(OBJECT)))
    assert len(tables["spans"]) == len(EVENTS)
    assert notices == {"damaged_compression": 1}


@pytest.mark.parametrize("place", ["first", "middle", "last"])
@pytest.mark.parametrize(
    ("fields", "name", "args"),
    [
        (rb'"name": "C:\work\new\table.py"', r"C:\work\new\table.py", {}),
        (rb'"name": "C:\work\"', "C:\\work\\", {}),
        (rb'"name": "out\"', "out\\", {}),
        (rb'"name": "a", "args": {"dir": "C:\work\"}', "a", {"dir": "C:\\work\\"}),
        (rb'"name": "d["k"].f"', 'd["k"].f', {}),
        (rb'"name": "3" strip"', '3" strip', {}),
        (rb'"name": ""quoted""', '"quoted"', {}),
        (rb'"name": "f("a", "b")"', 'f("a", "b")', {}),
        (rb'"name": "f({"a": "b", "c": "d"})"', 'f({"a": "b", "c": "d"})', {}),
        (rb'"name": "say "hi": there"', 'say "hi": there', {}),
        (rb'"name": "size 3": big"', 'size 3": big', {}),
        (rb'"name": "map[{"a"}]"', 'map[{"a"}]', {}),
        (rb'"name": "a", "args": {"shape": (1, 2)}', "a", {"shape": "(1, 2)"}),
        (rb'"name": "a", "args": {"a"b": 1}', "a", {"unparsed": '{"a"b": 1}'}),
        (
            rb'"name": "a"x", "args": {"e": {"ph": "i", "ts": 1}}',
            'a"x',
            {"e": {"ph": "i", "ts": 1}},
        ),
        (rb'"name": "lost its quote', "lost its quote", {}),
        (b'"name": "a\x01\tb\nc\0"', "a\x01\tb\nc\0", {}),
        (b'"name": "a\xff\xc3("', "a\ufffd\ufffd(", {}),
        (rb'"name": "\ud800\u00e9"', "\ufffdé", {}),
        (rb'"name": "a", "args": {"x": NaN, "y": [-inf, 1]}', "a", {"x": "NaN", "y": ["-inf", 1]}),
        (rb'"name": "a", "args": {"x": , "y": }', "a", {"x": None, "y": None}),
        (rb'"name": "a", "args": {,"x": [1,,2,],}', "a", {"x": [1, 2]}),
        (rb'"name": "a", "args": {"x": 0x1f, "y": 007}', "a", {"x": "0x1f", "y": "007"}),
        (rb'"name": "a", "args": {"x": "1" "y": 2}', "a", {"x": "1", "y": 2}),
        (rb'"name": "a", "args": {"x": ["", ""k""]}', "a", {"x": ["", '"k"']}),
        (rb'"name": "a", "args": {"x": "{"k": 1}", "y": 2}', "a", {"x": '{"k": 1}', "y": 2}),
        (b"name: 'a', 'args': {'x': True, 'y': None}", "a", {"x": True, "y": None}),
        (rb'"name": "a", "args": {"x": [[1, 2}', "a", {"unparsed": '{"x": [[1, 2}'}),
        (rb'"name": "a", "args": {"n": 1,000}', "a", {"unparsed": '{"n": 1,000}'}),
        (rb'"name": "a", "args": ', "a", {}),
    ],
)
@pytest.mark.parametrize("fields_first", [True, False])
def test_repairs(fields, name, args, place, fields_first):
    rest = b'"ph": "X", "pid": 1, "tid": 1, "ts": 5, "dur": 2'
    if not fields_first and fields.endswith(b"quote"):
        return  # with nothing after it, it cannot be told from a cut
    broken = b"{%s, %s}" % ((fields, rest) if fields_first else (rest, fields))
    listed = [BEFORE, AFTER]
    listed.insert(index := ["first", "middle", "last"].index(place), broken)
    text = b'{"traceEvents": [' + b",\n".join(listed) + b'\n], "kept": {"a": [1]}}'
    tables, notices, metadata = read_at_every_boundary(text) if place == "middle" else read(text)
    assert len(tables["spans"]) == 3
    assert found_spans(tables)[index] == ("1", "1", name, "", 5000, 2000, args)
    assert (notices, metadata) == ({"repaired_event": 1}, {"kept": {"a": [1]}})


def test_a_run_of_broken_events_is_all_repaired():
    broken = [
        b'{"name": "a\\p%d", "ph": "X", "ts": 1, "dur": 1, "args": {"name": nan}}' % i
        for i in range(9)
    ]
    tables, notices, _ = read_at_every_boundary(b"[" + b",".join(broken) + b"]")
    assert names(tables) == [f"a\\p{i}" for i in range(9)]
    assert notices == {"repaired_event": 9}


@pytest.mark.parametrize(
    "junk",
    [
        b'{"ph": "X", "name": "cut", "ts": 5, "dur": 12',
        b'{"ph": "X", "name": "cu',
        b'{"ph": "X", "ts": 5, "args":',
        b'{"ph": "X", "ts": 1,234,567, "dur": 1},',
        b'"ts": 5, "dur": 1, "args": {"a": [1], "b": {"name": 2}}},',
        b"WARNING: [rank 0] log line {",
        pytest.param(bytes(300), id="zeros"),
        b"null,",
        b"{{{{[[[[",
    ],
)
def test_reading_goes_on_after_an_event_beyond_repair(junk):
    tables, notices, _ = read_at_every_boundary(
        b"[" + BEFORE + b",\n" + junk + b"\n" + AFTER + b"]"
    )
    assert names(tables) == ["before", "after"]
    assert notices == {"skipped_event": 1}


@pytest.mark.parametrize(
    "layout", [b"[%s,,%s]", b"[,%s,%s]", b"[%s,%s,]", b"[%s %s]", b'{"traceEvents":[%s,%s],}']
)
def test_stray_commas(layout):
    tables, notices, _ = read_at_every_boundary(layout % (BEFORE, AFTER))
    assert names(tables) == ["before", "after"]
    assert sum(notices.values()) == 1


@pytest.mark.parametrize(
    "layout",
    [
        b"[%s]\n[%s]",
        b'{"traceEvents":[%s]}{"traceEvents":[%s]}',
        b"{'traceEvents':[%s,%s],}",
        b'{"traceEvents":[%s], "x": 3}}, %s]}',
        b"Profile of run 7\n[%s,%s]",
        b"[INFO] starting\n[%s,%s]\ndone",
        b'{"traceName": "C:\\users\\x", "traceEvents":[%s,%s]}',
    ],
)
def test_damage_around_the_events_loses_none(layout):
    tables, notices, _ = read(layout % (BEFORE, AFTER))
    assert names(tables) == ["before", "after"]
    assert notices


@pytest.mark.parametrize(
    "layout",
    [
        b'{"other":{"traceEvents":[]},"traceEvents":[%s,%s]}',
        b'{"traceEvents":[%s],"traceEvents":[%s]}',
    ],
)
def test_every_array_of_events_is_read(layout):
    tables, notices, _ = read_at_every_boundary(layout % (BEFORE, AFTER))
    assert (names(tables), notices) == (["before", "after"], {})


def test_an_appended_trace_keeps_its_first_event():
    assert len(read(ARRAY + b"\n" + ARRAY)[0]["spans"]) == 2 * len(EVENTS)


def test_the_first_of_many_lines_can_be_damaged():
    tables, notices, _ = read(b'{"name":"3" strip","ph":"X","ts":1,"dur":1}\n' + AFTER)
    assert (names(tables), notices) == (['3" strip', "after"], {"repaired_event": 1})


def test_a_trace_cut_within_its_damaged_first_event_is_still_a_trace():
    _, notices, _ = read(rb'{"traceEvents":[{"ph":"X","name":"C:\work","pid":1')
    assert notices == {"cut_off": 1, "skipped_event": 1}


@pytest.mark.parametrize(
    "broken", [rb'{"sf":1,"ph":"X","name":"a\d","ts":1,"dur":1}', b'{"ph":"X","ts":1,"dur":1}]']
)
def test_damage_in_every_event_loses_none(broken):
    assert len(read(b"[" + b",".join([broken] * 30_000) + b"]", 1 << 22)[0]["spans"]) == 30_000


def test_one_damaged_byte_costs_at_most_its_event_and_is_counted():
    source = random.Random(2)
    listed = [as_bytes(span(f"e{i}", i, 1, args={"a": [1, {"b": "c"}]})) for i in range(5)]
    for _ in range(3000):
        damaged, victim = list(listed), source.randrange(5)
        at = source.randrange(len(listed[victim]))
        byte = bytes(source.choices(b'{}[]",:\\\0x', k=source.randint(0, 1)))
        damaged[victim] = listed[victim][:at] + byte + listed[victim][at + source.randint(0, 1) :]
        text = b'{"traceEvents": [' + b",\n".join(damaged) + b"]}"
        tables, notices, _ = read(text, source.choice([200, 1 << 16]))
        assert set(names(tables)) >= {f"e{i}" for i in range(5) if i != victim}, text
        assert len(tables["spans"]) == 5 or notices, text
        for row in tables["spans"]:
            parse(row["args"])


def test_arguments_nested_past_the_limit_are_kept_as_text():
    def nested(depth):
        return b'[{"ph":"X","ts":1,"dur":1,"args":' + b"[" * depth + b"]" * depth + b"}]"

    assert read(nested(NESTING))[1] == {}
    tables, notices, _ = read(nested(100_000))
    assert list(parse(tables["spans"][0]["args"])) == ["unparsed"]
    assert notices == {"repaired_event": 1}


def test_an_event_over_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(limits, "EVENT_BYTES", 4096)
    listed = [
        span(name, 1, 1, args={"x": "y" * size})
        for name, size in (("a", 3900), ("b", 9000), ("c", 0))
    ]
    tables, notices, _ = read(listed, 512)
    assert (names(tables), notices) == (["a", "c"], {"oversized_event": 1})


def test_metadata_over_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(limits, "METADATA_BYTES", 4096)
    for document in (
        {"big": "x" * 3_000_000, "traceEvents": EVENTS, "rank": 1},
        {"rank": 1, "traceEvents": EVENTS, "big": "x" * 3_000_000},
    ):
        tables, notices, metadata = read(document)
        assert (len(tables["spans"]), notices, metadata) == (
            4,
            {"skipped_metadata": 1},
            {"rank": 1},
        )


@pytest.mark.parametrize("text", ["[]", '{"traceEvents": []}', "[{}]"])
def test_an_empty_trace_is_a_trace(text):
    tables, notices, _ = read(text)
    assert (tables["spans"], notices) == ([], {})


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b" \n",
        b"hello",
        b"a,b\n1,2\n",
        b"\x89PNG\r\n\x1a\n" + bytes(99),
        b"42",
        b"{}",
        b'{"nodes": [{"id": 1}]}',
        b'{"traceEvents": 3}',
        b"[1, 2, 3]",
        b'["a"]',
        b'[{"name": "a", "ts": 1}]',
        b"[section]\nkey=1\n",
        b"{ not json",
        gzip.compress(b"hello", mtime=0),
        gzip.compress(b"", mtime=0),
    ],
)
def test_other_files_are_refused(text):
    with pytest.raises(TraceError, match=r"^trace: not a trace: [^\n]+$"):
        read(text)
