"""What the viewer's server answers: pixels, details, flows, searches, totals and the summary."""

import gzip
import json
import random
import shutil
from collections import Counter

import pytest
from support import event, rows, span
from training import train
from viewing import EPOCH_NS, Client, RefusedError, check_random_trace, stored

import spanloom
from spanloom.model.labels import shortened
from spanloom.store import order, writer
from spanloom.viewer import area, building, summing

FAR = 2**63 - 1


@pytest.fixture
def serve(load):
    traces = []

    def serve(events):
        traces.append(events if isinstance(events, spanloom.Trace) else load(events))
        return Client(traces[-1].view(browser=False).url)

    yield serve
    for trace in traces:
        trace.close()


@pytest.mark.parametrize("seed", range(30))
def test_each_pixel_equals_brute_force(seed, tmp_path, monkeypatch):
    if seed % 2:  # many parts, runs on disk, and lanes in many pieces
        monkeypatch.setattr(writer, "PART_BYTES", 1)
        monkeypatch.setattr(order, "_HELD_BYTES", 20_000)
        monkeypatch.setattr(order, "_STEP_ROWS", 100)
        monkeypatch.setattr(building, "_PIECE_ROWS", 37 * (seed % 5 + 1))
    check_random_trace(seed, tmp_path / "random.loom")


def test_a_rare_stall_shows_among_a_hundred_thousand_spans(serve, tmp_path):
    spans = [(0, "usual", "", EPOCH_NS + 10 * n, 5, None, "{}") for n in range(100_000)]
    spans[54_321] = (0, "stall", "", EPOCH_NS + 543_210, 6, None, "{}")
    client = serve(stored(tmp_path / "t.loom", spans=spans))
    for width in (1, 333, 1999):
        view = {"start": EPOCH_NS, "duration": 10**6, "width": width}
        content, labels = client.row(view, {"tracks": [0], "depth": 0})
        assert all(content)
        assert [first for first, _, name, _ in labels if name == "stall"] == [
            543_210 * width // 10**6
        ]


def test_times_at_the_ends_of_the_range(serve, tmp_path):
    spans = [(0, "early", "", -FAR, None, None, "{}"), (0, "late", "", FAR - 9, 5, None, "{}")]
    client = serve(stored(tmp_path / "t.loom", spans=spans))
    view = {"start": -FAR, "duration": 2 * FAR, "width": 4}
    assert client.row(view, {"tracks": [0], "depth": 1})[1] == [(3, 4, "late", 0)]
    assert client.row(view, {"tracks": [0], "depth": 0})[1][0][2:] == ("early", 1)


def test_details_keep_every_digit(serve):
    args = '{"id": 18446744073709551617, "f": 1.10, "dims": [[1, 2], "x"], "a": {"b": null}}'
    client = serve(
        f"""[{{"ph": "X", "name": "outer", "cat": "c", "ts": 1712195495406752.797, "dur": 9.001,
               "args": {args}}},
             {{"ph": "X", "name": "inner", "ts": 1712195495406753, "dur": 2}},
             {{"ph": "X", "name": "after", "ts": 1712195495406756, "dur": 1}}]"""
    )
    outer, inner = (client.ask("details", id=name) for name in ("s0", "s1"))
    times = [outer["event"][key] for key in ("start", "duration", "self")]
    assert times == [str(EPOCH_NS), "9001", "6001"]
    assert dict(outer["args"]) == {
        "id": "18446744073709551617",
        "f": "1.10",
        "dims": '[[1, 2], "x"]',
        "a.b": "null",
    }
    assert outer["child"] == inner["event"]
    assert (inner["parents"], inner["next"]["name"]) == ([outer["event"]], "after")
    assert client.ask("details", id="s3") is client.ask("details", id="m0") is None


def test_an_operator_shows_the_kernels_that_it_launched(serve):
    def launch(number, ts):
        return [
            span(f"launch {number}", ts, 5),
            span(f"kernel {number}", 100 + ts, 4, tid=7),
            event("s", "go", ts, id=number),
            event("f", "go", 100 + ts, id=number, tid=7, bp="e"),
        ]

    client = serve([span("op", 0, 10), *launch(1, 0), *launch(2, 5), *launch(3, 10)])

    def arrows(track, start, end):
        found = client.ask("flows", track=track, start=start * 1000, end=end * 1000)["flows"]
        return [(each["from"]["event"]["name"], each["to"]["event"]["name"]) for each in found]

    assert arrows(0, 0, 10) == [("launch 1", "kernel 1"), ("launch 2", "kernel 2")]
    assert arrows(0, 0, 5) == [("launch 1", "kernel 1")]
    assert arrows(1, 110, 114) == [("launch 3", "kernel 3")]


def test_search_pages_through_ties_in_both_directions(serve):
    events = [span("Große 100%", n // 7, 1, tid=n % 3) for n in range(450)]
    events += [event("i", "GROßE mark", 3), span("other", 1, 1, args={"note": "große"})]
    client = serve(events)

    def walk(back):
        found, last = [], (None, FAR if back else -FAR, 0)
        while page := client.ask("search", find="groß", back=back, time=last[1], place=last[2]):
            found, last = found + page, page[-1]
        return found

    forward = walk(False)
    assert sorted(each[0] for each in forward) == sorted(["m0", *(f"s{n}" for n in range(450))])
    assert forward == walk(True)[::-1] == sorted(forward, key=lambda each: int(each[1]))
    counted = client.ask("count", find="groß", time=1000)
    assert (counted["total"], counted["before"]) == (451, 7)
    assert client.ask("count", find="groß", everywhere=True, time=0)["total"] == 452
    assert [client.ask("count", find=text, time=0)["total"] for text in ("%", "_", "'")] == [
        450,
        0,
        0,
    ]


def test_a_search_dims_the_other_names(serve):
    client = serve([span("Alpha", 0, 1), span("beta", 1, 1)])
    view = {"start": 0, "duration": 2000, "width": 2}
    content, _ = client.row(view, {"tracks": [0], "depth": 0}, find="ALP")
    assert [byte >> 7 for byte in content] == [0, 1]


def test_an_area_counts_only_what_is_inside_and_folds_steps(serve, monkeypatch):
    steps = [[span(f"ProfilerStep#{n}", 10 * n, 10), span("op", 10 * n + 2, 6)] for n in range(3)]
    client = serve([each for step in steps for each in step])
    found = client.ask("totals", start=5000, end=21_000, tracks=[0])
    shown = ("name", "count", "total", "self")
    assert [tuple(row[key] for key in (*shown, "parent")) for row in found["flame"]] == [
        ("ProfilerStep#", 3, "16000", "7000", -1),
        ("op", 2, "9000", "9000", 0),
    ]
    assert {row["name"]: row["self"] for row in found["names"]}["ProfilerStep#0"] == "2000"
    for limit in ("_MOST_PATHS", "_SHOWN_LEVELS"):
        with monkeypatch.context() as patch:
            patch.setattr(area, limit, 1)
            cut = client.ask("totals", start=5000, end=21_000, tracks=[0])
        assert cut == found | {"flame": found["flame"][:1], "is_flame_whole": False}


@pytest.mark.parametrize("most_paths", [7, 1000])
def test_a_flame_graph_has_each_path_once(serve, monkeypatch, most_paths):
    source = random.Random(most_paths)
    stacks = ["".join(source.choices("abc", k=4)) for _ in range(50)]
    events = [
        span(name, 10 * n + depth, 9 - 2 * depth)
        for n, stack in enumerate(stacks)
        for depth, name in enumerate(stack)
    ]
    monkeypatch.setattr(area, "_MOST_PATHS", most_paths)
    paths = {-1: ""}
    flame = serve(events).ask("totals", start=0, end=10**6, tracks=[0])["flame"]
    for place, box in enumerate(flame):
        paths[place] = paths[box["parent"]] + box["name"]
    expected = Counter(stack[:size] for stack in stacks for size in range(1, 5))
    found = [(paths[place], box["count"]) for place, box in enumerate(flame)]
    assert found == list(expected.items())[:most_paths]


@pytest.mark.parametrize("most_paths", [5, 20, 1000])
def test_an_area_is_the_same_on_several_threads(serve, monkeypatch, most_paths):
    source = random.Random(most_paths)
    client = serve(
        [
            span(source.choice("abc"), source.randrange(300), source.randrange(30), tid=n % 5)
            for n in range(200)
        ]
    )
    monkeypatch.setattr(area, "_MOST_PATHS", most_paths)
    asked = {"start": 20_000, "end": 280_000, "tracks": [3, 0, 1, 4, 2, 9]}
    alone = client.ask("totals", **asked)
    monkeypatch.setattr(area, "_THREAD_ROWS", 1)
    monkeypatch.setattr(area.limits, "thread_count", lambda: 4)
    assert client.ask("totals", **asked) == alone
    assert alone["is_flame_whole"] == (most_paths == 1000)


def test_past_the_limit_of_names_only_labels_are_lost(serve, monkeypatch):
    monkeypatch.setattr(building, "_MOST_NAMES", 2)
    client = serve([span(f"name #{n}", n, 1) for n in range(4)])
    _, labels = client.row({"start": 0, "duration": 4000, "width": 4}, {"tracks": [0], "depth": 0})
    assert [label[2] for label in labels] == ["name #0", "name #1", *["(too many names)"] * 2]
    assert client.ask("details", id="s3")["name"] == "name #3"


def test_a_lost_time_of_zero_does_not_stretch_the_view(serve, tmp_path):
    spans = [(0, "a", "", start, 5, None, "{}") for start in (0, EPOCH_NS)]
    outline = serve(stored(tmp_path / "t.loom", spans=spans)).ask("outline", known=0)
    assert [int(outline[key]) for key in ("first", "start", "end")] == [0, EPOCH_NS, EPOCH_NS + 5]


def test_a_trace_without_events_has_an_outline_and_a_summary(serve, tmp_path):
    client = serve(stored(tmp_path / "t.loom"))
    assert client.ask("outline", known=0)["tracks"] == []
    assert [each["title"] for each in client.ask("summary")["sections"]] == ["Remarks"]


@pytest.mark.parametrize("name", ["version-1.loom", "version-2-cut-off.loom"])
def test_traces_of_earlier_releases_are_shown_whole(serve, request, name):
    trace = spanloom.open(shutil.copytree(request.path.parent / "data" / name, name))
    tracks = serve(trace).ask("outline", known=0)["tracks"]
    assert [(sum(track["spans"] for track in tracks),)] == rows(trace, "SELECT count(*) FROM spans")


def test_a_damaged_part_is_named(tmp_path):
    stored(tmp_path / "t.loom", spans=[(0, "a", "", 1, 5, None, "{}")]).close()
    (part,) = (tmp_path / "t.loom").glob("spans*")
    part.write_bytes(bytes(part.stat().st_size))
    with pytest.raises(spanloom.TraceError, match=f"{part.name}: cannot be read"):
        spanloom.open(tmp_path / "t.loom").view(browser=False)


@pytest.mark.parametrize(
    "fields",
    [{"width": 0}, {"width": 10**9}, {"duration": 0}, {"start": FAR}, {"start": 1.5}, {"rows": 3}],
)
def test_a_frame_out_of_range_is_refused(serve, fields):
    usual = {"start": 0, "duration": 9, "width": 9, "label_pixels": 1, "rows": []}
    with pytest.raises(RefusedError, match="400"):
        serve([span("a", 0, 1)]).ask("frame", **usual | fields)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        (
            "void ns::(anonymous namespace)::map_kernel<4, ns::AddFunctor<float>, Array<char*, 3> >"
            "(int, ns::AddFunctor<float>)",
            "map_kernel<AddFunctor>",
        ),
        ("std::enable_if<!(false), void>::type lib::gemv<int, 128>(lib::Params<float>)", "gemv<…>"),
        ("sumKernel_Ring_float(devComm*, unsigned long, work*)", "sumKernel_Ring_float"),
        ("engine::evaluate_function: some::rather::long::Backward0", None),
        ("Memcpy HtoD (Pageable -> Device), with more words (and these)", None),
        ("void unbalanced<int, float, and_a_good_deal_more_text(int)", None),
        ("torch/nn/modules/module.py(1511): _call_impl", "_call_impl (module.py:1511)"),
        ("<built-in method item of Tensor object at 0xfffca17e>", "Tensor.item"),
        ("x" * 10**6, "x" * 200 + "…"),
    ],
    ids=lambda text: (text or "")[:20],
)
def test_labels(name, label):
    assert shortened(name) == (label or name)


def test_every_kernel_of_a_real_trace_gets_a_short_label(corpus):
    events = json.loads(gzip.decompress((corpus / "kineto/ns-resolution.json.gz").read_bytes()))
    names = {each["name"] for each in events["traceEvents"] if each.get("cat") == "kernel"}
    assert max(map(len, names)) > 400
    assert max(len(shortened(name)) for name in names) < 130


def test_search_takes_exact_names_labels_and_escaped_arguments(serve):
    kernel = "void ns::map_kernel<4, ns::AddFunctor<float> >(int, ns::AddFunctor<float>)"
    args = {"path": 'C:\\data "x"'}
    client = serve([span("add", 0, 1), span("addmm", 50, 1, args=args), span(kernel, 99, 1)])
    texts = ("add", '"add"', '"ADD"', "map_kernel<AddFunctor>", "map_kernel<…>", "a.d")
    assert [client.ask("count", find=each, time=0)["total"] for each in texts] == [3, 1, 0, 1, 1, 0]
    assert client.ask("count", find='C:\\data "x', everywhere=True, time=0)["total"] == 1
    assert client.ask("count", find="ADDmm", time=0)["whole"] == [pytest.approx(0.5, abs=0.01)]


def test_a_search_counts_the_names_that_it_leaves_bright(serve):
    names = ["Add", "add", "a%d", "a_d", "a'd", "a\\d", "a\nd", "ΟΔΟΣ", "οδος", "f<A>", "x" * 2100]
    client = serve([span(name, n, 1) for n, name in enumerate(names)])
    view = {"start": 0, "duration": 1000 * len(names), "width": len(names)}
    for text in [*names, *(f'"{name[:2000]}"' for name in names), "D", "<", "οδος".upper()]:
        content, _ = client.row(view, {"tracks": [0], "depth": 0}, find=text)
        bright = sum(byte < 128 for byte in content)
        assert client.ask("count", find=text, time=0)["total"] == bright > 0, text


def test_matches_are_sighted_on_the_rows_asked_for(serve):
    client = serve([span("hit" if n % 5 else "miss", 8 * n, 1, tid=n % 4) for n in range(16)])

    def seen(*rows, start=0, duration=128_000):
        rows = [{"tracks": tracks} for tracks in rows]
        return dict(client.ask("sightings", find="hit", start=start, duration=duration, rows=rows))

    sixteenths = {0: [4, 8, 12], 3: [1, 3, 7, 9, 11, 13]}
    assert seen([0], [], [3, 1]) == {row: [n / 16 for n in own] for row, own in sixteenths.items()}
    assert seen([0], start=64_000, duration=32_000) == {0: [0]}
    assert seen([0], start=-FAR - 1, duration=2 * FAR) == {0: [0.5]}
    assert seen() == {}


@pytest.mark.parametrize("fault", ["data_loader", "blocking_sync"])
def test_a_summary_worked_out_in_turns_is_the_same(serve, monkeypatch, fault):
    document = train(fault)[0].document()
    together = serve(document).ask("summary")
    monkeypatch.setattr(summing, "_MANY_SPANS", 0)
    assert serve(document).ask("summary") == together
    assert (together["sections"][0]["title"], together["coming"]) == ("Findings", [])


def test_the_first_parent_is_the_innermost_where_spans_overlap(serve):
    events = [span("a", 0, 10), span("b", 5, 100), span("c", 20, 10), span("d", 21, 90)]
    client = serve([*events, span("e", 40, 10), span("leaf", 41, 1)])
    assert [each["name"] for each in client.ask("details", id="s5")["parents"]] == ["e", "d", "b"]
