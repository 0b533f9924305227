"""The compiled scanner against Python's `json` and `decimal`."""

import json
import random
import struct

from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import expected_spans, found_spans, nanoseconds, parse, read, span

from spanloom.formats.chrome import _scan
from spanloom.formats.chrome._event import PADDING

texts = st.text(st.sampled_from('ab"\\/{}[],: \n\t\0é完😀\x7f'), max_size=12) | st.text(max_size=40)
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts
)
look_alikes = st.just([span("inner", 1, 2), span("inner", 3, 4)])
values = st.recursive(
    scalars | look_alikes,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
times = st.integers(0, 4 * 10**15) | st.from_regex(r"[0-9]{1,15}\.[0-9]{1,6}", fullmatch=True)
events = st.fixed_dictionaries(
    {"ph": st.just("X"), "ts": times, "dur": times},
    optional={
        "name": texts,
        "cat": texts,
        "pid": st.integers(-2, 2) | texts,
        "tid": st.integers() | texts,
        "args": st.dictionaries(texts, values, max_size=3),
        "other": values,
    },
).flatmap(lambda event: st.permutations(list(event.items())).map(dict))


@st.composite
def documents(draw, most):
    listed = draw(st.lists(events, max_size=most))
    around = {"before": draw(scalars), "traceEvents": listed, "after": draw(values)}
    return json.dumps(
        draw(st.sampled_from([listed, around])),
        ensure_ascii=draw(st.booleans()),
        indent=draw(st.sampled_from([None, 0, 11, "\t"])),
        separators=draw(st.sampled_from([(",", ":"), (", ", ": "), (" \r\n,", " : ")])),
    ).encode()


def check(text, block_bytes):
    document = parse(text)
    tables, notices, metadata = read(text, block_bytes)
    listed = document if isinstance(document, list) else document.pop("traceEvents")
    assert found_spans(tables) == expected_spans(listed)
    assert notices == {}
    assert parse(json.dumps(metadata)) == ({} if isinstance(document, list) else document)


@settings(max_examples=300)
@given(documents(8), st.integers(1, 600))
def test_valid_files_read_as_json_does(text, block_bytes):
    check(text, block_bytes)


@settings(max_examples=5)
@given(documents(3))
@example(
    json.dumps(
        [span("a😀", 1, 2, args={"x": [span("b", 1, 2), span("c", 1, 2), True]})] * 3
    ).encode()
)
def test_a_block_can_end_at_any_byte(text):
    for block_bytes in range(1, len(text) + 2):
        check(text, block_bytes)


@settings(max_examples=600)
@given(
    st.from_regex(
        r"-?(0|[1-9][0-9]{0,19})(\.[05]{0,4}[0-9]{1,22})?([eE][-+]?[0-9]{1,2})?", fullmatch=True
    )
)
@example("0.0005")
@example("0.0015")
@example("0.00050000000000000000001")
@example("9223372036854775.807")
@example("9223372036854775.8075")
@example("9223372036854775.808")
@example("18446744073709551.616")
def test_times_round_half_to_even_or_are_counted(written):
    tables, notices, _ = read(f'[{{"ph":"i","ts":{written}}},{{"ph":"i","ts":"{written}"}}]')
    exact = nanoseconds(written)
    if abs(exact) < 2**63:
        assert [row["time_ns"] for row in tables["marks"]] == [exact, exact]
    else:
        assert notices == {"invalid_time": 2}


@settings(max_examples=300)
@given(
    st.lists(
        st.floats(allow_nan=False)
        | st.integers(-(10**20), 10**20)
        | st.decimals(-(10**9), 10**9, places=4),
        min_size=1,
    )
)
def test_counter_values_are_the_nearest_double(numbers):
    listed = ",".join(f'{{"ph":"C","ts":1,"args":{{"v":"{number}"}}}}' for number in numbers)
    found = [row["value"] for row in read(f"[{listed}]")[0]["samples"]]
    assert [struct.pack("d", v) for v in found] == [struct.pack("d", float(v)) for v in numbers]


def is_json(text):
    try:
        json.dumps(parse(text.decode()), default=str, ensure_ascii=False).encode()
    except ValueError:
        return False
    return True


def test_the_fast_path_accepts_exactly_what_json_does():
    source, scanner = random.Random(1), _scan.Scanner()
    seed = '[-0.5e+3,10,{"k":true,"é完😀":null},"\\u00e9\\ud83d\\ude00\\n",[ ],{},false]'.encode()
    alphabet = b'{}[]",:\\ \t\n\x0b0159.eE+-udD8ct\x00\x1f\x7f'
    alphabet += b"\x80\x8f\x90\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5"
    accepted = 0
    for _ in range(60_000):
        value = bytearray(seed)
        for _ in range(source.randint(1, 2)):
            at = source.randrange(len(value))
            value[at : at + source.randint(0, 2)] = source.choices(alphabet, k=source.randint(0, 1))
        text = b'{"ph":"i","ts":1,"args":[' + value + b"]}"
        scanner.clear()
        _, end = scanner.scan(bytearray(text + bytes(PADDING)), 0, 1, len(text))
        assert (end == len(text)) == is_json(text), text
        accepted += end == len(text)
    assert accepted > 5_000
