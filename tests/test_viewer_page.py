"""The page, in real Chromium."""

import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright
from support import event, needs, recording, span
from training import train
from viewing import EPOCH_NS, pixels_of, stored

import spanloom
from spanloom.viewer import summing

pytestmark = needs(shutil.which("chromium"), "install chromium")
expect.set_options(timeout=30_000)

KERNEL = "void lib::(anonymous namespace)::map_kernel<4, lib::AddFunctor<float> >(int, float*)"
STEP_US = 1000


def training():
    """Three steps, each of which launches a kernel; the second is slow."""
    names = [("process_name", 1, 0, "trainer"), ("thread_name", 1, 1, "main")]
    names += [("process_name", 0, 0, "accelerator"), ("thread_name", 0, 7, "stream 7")]
    events = [event("M", kind, pid=p, tid=t, args={"name": name}) for kind, p, t, name in names]
    events.append(event("M", "process_sort_index", pid=0, args={"sort_index": 9}))
    for number in range(3):
        at = 1000 + number * STEP_US
        events += [
            span(f"ProfilerStep#{number}", at, STEP_US),
            span("forward", at + 100, 800 if number == 1 else 400, args={"batch": number}),
            span("launch", at + 200, 100),
            span(KERNEL, at + 500, 300, pid=0, tid=7),
            event("s", "go", at + 200, id=number),
            event("f", "go", at + 500, id=number, pid=0, tid=7, bp="e"),
            event("C", "memory", at, args={"bytes": 10 * (number + 1)}),
        ]
    return [*events, event("i", "checkpoint", 3500, tid=2)]


class Timeline:
    """A page, used as a person would use it. Times are nanoseconds."""

    def __init__(self, page):
        self.page = page

    def settle(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        self.page.wait_for_selector("#tracks[aria-busy=false]")

    @property
    def view(self):
        script = "import('./state.js').then(({state}) => Object.values(state.view).map(String))"
        return tuple(map(int, self.page.evaluate(script)))

    def heading(self, name):
        return self.page.locator(".heading", has=self.page.get_by_text(name, exact=True))

    def point(self, name, depth, time_ns):
        self.settle()
        (start, duration), canvas = self.view, self.page.locator("#tracks").bounding_box()
        x = canvas["x"] + (time_ns - start) / duration * canvas["width"]
        return x, self.heading(name).bounding_box()["y"] + 10 + 17 * depth

    def click(self, *place):
        self.page.mouse.click(*self.point(*place))

    def drag(self, first, last):
        self.page.mouse.move(*first)
        self.page.mouse.down()
        self.page.mouse.move(*last, steps=3)
        self.page.mouse.up()

    def colours(self, y):
        """One line of the canvas, as it is on screen."""
        self.settle()
        return self.page.evaluate(
            """(y) => {
                const canvas = document.getElementById("tracks");
                const row = (y - canvas.getBoundingClientRect().top) * devicePixelRatio;
                const { data } = canvas.getContext("2d").getImageData(0, row, canvas.width, 1);
                const rgb = (_, x) => [...data.slice(4 * x, 4 * x + 3)];
                return Array.from({ length: canvas.width }, rgb);
            }""",
            y,
        )

    def expect_selected(self, name):
        expect(self.page.locator("#details h2")).to_have_text(name)


def is_coloured(pixel):
    return max(pixel) - min(pixel) > 25


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@pytest.fixture
def traces():
    """Closed after the pages that show them."""
    yield (opened := [])
    for trace in opened:
        trace.close()


@pytest.fixture
def visit(browser, traces):
    """Opens an address. Any error in the page, or request to another host, fails the test."""
    contexts, faults = [], []

    def visit(url, **options):
        contexts.append(browser.new_context(viewport={"width": 1248, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Security" in said.text and faults.append(said.text))
        local = ("http://127.0.0.1:", "http://localhost:")
        page.on("request", lambda asked: asked.url.startswith(local) or faults.append(asked.url))
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def show(load, visit, traces):
    def show(events, fields="", **options):
        traces.append(events if isinstance(events, spanloom.Trace) else load(events))
        timeline = Timeline(visit(f"{traces[-1].view(browser=False).url}#{fields}", **options))
        timeline.settle()
        return timeline

    return show


@pytest.mark.parametrize("sharpness", [1, 1.5, 2])
def test_the_screen_shows_single_nanoseconds_at_19_digits(show, tmp_path, sharpness):
    times = [(EPOCH_NS + 3 + 11 * n, n % 4) for n in range(3000)]
    spans = [(0, "", "", start, duration, None, "{}") for start, duration in times]
    timeline = show(stored(tmp_path / "t.loom", spans=spans), device_scale_factor=sharpness)
    for first, length in ((EPOCH_NS + 1, 97), (EPOCH_NS + 777, 3001), (EPOCH_NS, 32_000)):
        timeline.page.evaluate(f"location.hash = 'from={first}&to={first + length}'")
        timeline.page.wait_for_timeout(50)
        line = timeline.colours(timeline.point("Thread 0", 0, first)[1])
        view = {"start": first, "duration": length, "width": len(line)}
        expected = {pixel for each in times for pixel in pixels_of(*each, view)}
        assert {x for x, pixel in enumerate(line) if is_coloured(pixel)} == expected


def test_hover_details_and_flows(show):
    timeline = show(training())
    page = timeline.page
    page.mouse.move(*timeline.point("main", 1, 2_800_000))
    expect(page.locator("#tip")).to_have_text("forward800 µs, self 700 µs")
    page.mouse.move(*timeline.point("memory bytes", 0, 2_800_000))
    expect(page.locator("#tip")).to_contain_text("20")
    timeline.click("main", 1, 2_800_000)
    timeline.expect_selected("forward")
    expect(page.locator("#details")).to_contain_text("Self time700 µs (87.5%)")
    expect(page.locator("#details")).to_contain_text("Argumentsbatch1")
    expect(page.locator("#details")).to_contain_text("→ 300 µs later")
    between = timeline.point("accelerator", 0, 0)[1]
    assert any(map(is_coloured, timeline.colours(between)))  # the arrow
    page.keyboard.press("]")
    timeline.expect_selected("map_kernel<AddFunctor>")
    expect(page.locator("#details .whole")).to_have_text(KERNEL)
    expect(page.locator("#details")).to_contain_text("← 300 µs earlier")
    for key, name in (("[", "launch"), ("ArrowUp", "forward"), ("ArrowUp", "ProfilerStep#1")):
        page.keyboard.press(key)
        timeline.expect_selected(name)
    page.keyboard.press(".")
    timeline.expect_selected("ProfilerStep#2")
    timeline.click("Thread 2", 0, 3_500_000)
    timeline.expect_selected("checkpoint")


def test_moving_about(show):
    timeline = show(training())
    page, whole = timeline.page, timeline.view
    x, y = timeline.point("main", 0, 2_000_000)

    def after(action):
        before = timeline.view
        action()
        timeline.settle()
        return [now - then for now, then in zip(timeline.view, before, strict=True)]

    page.mouse.move(x, y)
    assert after(lambda: page.keyboard.press("w", delay=200))[1] < 0
    assert timeline.point("main", 0, 2_000_000)[0] == pytest.approx(x, abs=2)
    assert after(lambda: page.keyboard.press("d"))[0] > 0
    assert after(lambda: page.keyboard.press("a"))[0] < 0
    assert after(lambda: page.keyboard.press("s"))[1] > 0
    page.keyboard.down("Control")
    assert after(lambda: page.mouse.wheel(0, -100))[1] < 0
    page.keyboard.up("Control")
    assert after(lambda: page.mouse.wheel(40, 0))[0] > 0
    page.keyboard.down("Shift")
    assert after(lambda: timeline.drag((x, y), (x + 50, y)))[0] < 0
    page.keyboard.up("Shift")
    page.keyboard.press("0")
    assert timeline.view == whole

    timeline.click("main", 2, 2_250_000)
    timeline.expect_selected("launch")
    page.keyboard.press("f")
    start, duration = timeline.view
    assert start < 2_200_000 < 2_300_000 < start + duration < start + 150_000
    page.keyboard.press("n")
    expect(page.locator("#step")).to_have_text("step 2 (0 to 2)")
    page.keyboard.press("p")
    page.keyboard.press("p")
    expect(page.locator("#step")).to_have_text("step 0 (0 to 2)")

    strip = page.locator("#overview").bounding_box()
    timeline.drag(*((strip["x"] + share * strip["width"], strip["y"] + 9) for share in (0.5, 0.75)))
    assert timeline.view == pytest.approx((2_500_000, whole[1] / 4), rel=0.02)
    page.keyboard.press("?")
    expect(page.locator("#help")).to_be_visible()


def test_two_fingers_pinch(show):
    timeline = show(training(), has_touch=True)
    (x, y), whole = timeline.point("main", 0, 2_500_000), timeline.view
    touch = timeline.page.context.new_cdp_session(timeline.page)
    for kind, spread in (("touchStart", 50), ("touchMove", 100), ("touchMove", 200)):
        points = [{"x": x + side * spread, "y": y, "id": side + 1} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    timeline.settle()
    assert timeline.view[1] == pytest.approx(whole[1] / 4, rel=0.02)


def test_search_goes_round_the_whole_trace(show):
    timeline = show(training(), "from=2600000&to=2700000")
    page = timeline.page
    page.keyboard.press("/")
    page.keyboard.type("FORWARD")
    expect(page.locator("#found")).to_have_text("3 found")
    for key, place in (("Enter", 3), ("Enter", 1), ("Enter", 2), ("Shift+Enter", 1)):
        page.keyboard.press(key)
        expect(page.locator("#found")).to_have_text(f"{place} of 3")
        expect(page.locator("#details")).to_contain_text(f"batch{place - 1}")
    assert 1_000_000 < timeline.view[0] < 1_500_000


def test_an_area_has_totals_and_a_flame_graph(show):
    timeline = show(training())
    page = timeline.page
    timeline.drag(timeline.point("main", 0, 1_050_000), timeline.point("main", 2, 2_950_000))
    expect(page.locator("#area tr", has_text="forward")).to_have_text("forward1.2 ms1 ms2600 µs")
    expect(page.locator("#area")).not_to_contain_text("map_kernel")
    page.locator("#area canvas").hover(position={"x": 9, "y": 42})
    expect(page.locator("#tip")).to_contain_text("forward1.2 ms")
    top = page.locator("#ruler").bounding_box()["y"] + 5
    timeline.drag((400, top), (900, top))
    expect(page.locator("#area")).to_contain_text("map_kernel")


def test_the_address_keeps_all_of_the_view(show):
    timeline = show(training())
    page = timeline.page
    timeline.heading("stream 7").hover()
    timeline.heading("stream 7").get_by_text("Pin").click()
    timeline.heading("main").click()
    timeline.click("main", 0, 2_500_000)
    timeline.expect_selected("ProfilerStep#1")
    page.keyboard.press("f")
    page.fill("#filter", "trainer MAIN")
    page.click("#theme")
    page.wait_for_url("**/#*theme=dark*")
    view = timeline.view
    page.reload()
    timeline.expect_selected("ProfilerStep#1")
    assert timeline.view == view
    assert sorted(page.locator(".heading .name").all_inner_texts()) == [
        "main",
        "stream 7",
        "trainer",
    ]
    expect(timeline.heading("main")).to_have_attribute("aria-expanded", "false")
    assert (
        timeline.heading("stream 7").bounding_box()["y"]
        < timeline.heading("main").bounding_box()["y"]
    )
    assert max(timeline.colours(page.locator("#tracks").bounding_box()["y"] + 200)[5]) < 60


def test_an_address_that_makes_no_sense_shows_the_whole(show):
    timeline = show(
        training(), "from=x&to=9&y=NaN&select=s99&area=1_" + "9" * 30 + "&pin=t9&page=z"
    )
    assert timeline.view[1] > 3_000_000
    expect(timeline.page.locator("#trouble")).to_be_hidden()


def test_sql_rows_and_the_summary_link_to_the_timeline(show):
    timeline = show(training())
    page = timeline.page
    page.keyboard.press(":")
    page.fill("#query", "SELECT nothing")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#rows")).to_contain_text('"nothing"')
    page.fill("#query", "FROM spans WHERE name = 'launch' ORDER BY start_ns DESC")
    page.click("#run")
    page.locator("#rows tbody tr").first.click()
    page.wait_for_url("**/#*select=*")
    assert 3_100_000 < timeline.view[0] < 3_200_000
    expect(page.locator("#rows")).to_be_visible()
    page.get_by_role("button", name="Summary").click()
    page.get_by_label("step 1 · ProfilerStep#1: 1 ms").click()
    timeline.expect_selected("ProfilerStep#1")
    page.go_back()
    page.locator("#summary tr", has_text="map_kernel").first.click()
    timeline.expect_selected("map_kernel<AddFunctor>")


def test_names_stay_text(show):
    text = "<img src=x onerror=alert(1)>"
    timeline = show(
        [
            span(text, 1, 9, cat=text, args={text: text}),
            event("M", "thread_name", args={"name": text}),
            event("C", text, 1, args={"x": 1}),
        ]
    )
    page = timeline.page
    timeline.click(text, 0, 5000)
    timeline.expect_selected(text)
    page.get_by_text("Totals over this span").click()
    expect(page.locator("#area")).to_contain_text(text)
    page.keyboard.press(":")
    page.click("#run")
    expect(page.locator("#rows")).to_contain_text(text)
    page.get_by_role("button", name="Summary").click()
    expect(page.locator("#summary")).to_contain_text(text)
    assert page.locator("img").count() == 1  # the logo


def test_thousands_of_tracks_and_levels_cost_only_what_is_on_screen(show):
    events = [span("work", 1, 9, pid=2 + n // 100, tid=n) for n in range(5000)]
    timeline = show([*events, *(span("deep", 1, 9, tid="deep") for _ in range(5000))])
    page = timeline.page
    page.mouse.move(700, 400)
    page.mouse.wheel(0, 10**6)
    assert any(map(is_coloured, timeline.colours(timeline.point("Thread 4999", 0, 5000)[1])))
    assert page.locator(".heading").count() < 40
    page.click("#fold-all")
    expect(timeline.heading("Process 51")).to_contain_text("100 tracks")
    timeline.click("Process 51", 0, 5000)
    timeline.expect_selected("work")


def test_ranks_are_not_shown_as_a_group_of_one(show):
    timeline = show({"distributedInfo": {"rank": 3}, "traceEvents": [span("a", 1, 1)]})
    assert timeline.page.locator(".heading .name").all_inner_texts() == ["Process 1", "Thread 1"]
    expect(timeline.page.locator("#machine")).to_have_text("rank 3")


def test_unfinished_spans_and_lost_stretches_are_drawn_as_such(show, tmp_path):
    spans = [(0, "open", "", 1000, None, None, "{}"), (300, "done", "", 1000, 9000, None, "{}")]
    lost = [("dropped_event", 12, "no room", None, 4000, 6000)]
    timeline = show(stored(tmp_path / "t.loom", spans=spans, notices=lost))
    page = timeline.page

    def shades(name, first_ns):
        x, y = timeline.point(name, 0, first_ns)
        return len({tuple(each) for each in timeline.colours(y - 4)[round(x) - 248 :][:40]})

    assert (
        shades("Thread 300", 8000) == 1 < min(shades("Thread 0", 8000), shades("Thread 300", 5000))
    )
    page.mouse.move(*timeline.point("Thread 0", 0, 5000))
    expect(page.locator("#tip")).to_have_text("openunfinishedLost: 12 events (dropped_event)")
    page.click("#notices")
    expect(page.locator("#summary")).to_contain_text("no room")


def test_it_follows_a_recording_to_its_end(show, program):
    source = """
        with spanloom.span("all"):
            print(flush=True)
            while name := input():
                with spanloom.span(name): pass
    """
    with recording(program(source), stdin=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        timeline = show(spanloom.open("run.loom"), "find=news")
        page, first = timeline.page, timeline.view
        expect(page.locator("#live")).to_have_text("Live")
        for count in (1, 2):
            print("news", file=recorder.stdin, flush=True)
            expect(page.locator("#found")).to_have_text(f"{count} found")
        assert timeline.view[1] > first[1]
        page.route("**/outline", lambda route: route.abort(), times=1)
        expect(page.locator("#live")).to_have_text("Reconnecting")
        expect(page.locator("#live")).to_have_text("Live")
        page.click("#live")
        expect(page.locator("#live")).to_have_text("Paused")
        recorder.communicate("news\n\n")
        page.click("#live")
    expect(page.locator("#live")).to_be_hidden()
    expect(page.locator("#found")).to_have_text("3 found")


def test_it_works_in_a_notebook_s_frame_through_a_tunnel(load, visit, traces):
    traces.append(trace := load(training()))
    viewer = trace.view(browser=False, height=600)

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", viewer.port)) as far:
                threading.Thread(target=copy, args=(far, self.request), daemon=True).start()
                copy(self.request, far)

    def copy(source, target):
        with suppress(OSError):
            while content := source.recv(65536):
                target.sendall(content)

    class Notebook(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            near = f"localhost:{tunnel.server_address[1]}"
            html = viewer._repr_html_().replace(f"127.0.0.1:{viewer.port}", near)
            self.wfile.write(html.encode())

    tunnel = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    notebook, tunnel.daemon_threads = HTTPServer(("127.0.0.1", 0), Notebook), True
    for server in (tunnel, notebook):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    inline = visit(f"http://127.0.0.1:{notebook.server_port}/").frame_locator("iframe")
    expect(inline.locator("#tracks")).to_have_attribute("aria-busy", "false")
    expect(inline.locator("#step")).to_have_text("3 steps")
    for server in (tunnel, notebook):
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    ("path", "name", "source"),
    [
        ("kineto/ns-resolution.json.gz", "volta_sgemm_64x64_nt", "cudaLaunchKernel"),
        (
            "ascend/mlp-2026_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json.gz",
            "aclnnGelu_Gelu",
            "launch",
        ),
    ],
)
def test_a_real_kernel_leads_to_its_launch(show, corpus, path, name, source):
    page = show(spanloom.open(corpus / path)).page
    page.fill("#find", name)
    page.keyboard.press("Enter")
    expect(page.locator("#details dt", has_text="earlier").first).to_be_visible()
    expect(page.locator("#details")).to_contain_text(source)


def test_a_tall_pinned_track_scrolls_and_the_panel_hides_no_selection(show):
    deep = [span(f"level {n}.", 1 + n, 200 - 2 * n) for n in range(60)]
    timeline = show(deep)
    page = timeline.page
    timeline.click("Thread 1", 33, 100_000)
    timeline.expect_selected("level 33.")
    page.wait_for_function("document.getElementById('scroller').scrollTop > 0")
    page.evaluate("location.hash = 'pin=t0&go=s59'")
    timeline.expect_selected("level 59.")
    script = "import('./layout.js').then((at) => [at.rowOf(0, 59).top, at.fixedHeight()])"
    top, room = page.evaluate(script)
    assert 0 <= top < room


def test_quick_moves_all_count_and_a_search_starts_where_the_view_is(show):
    timeline = show([span(f"hit {n}", 10 * n, 5) for n in range(1, 99)], "go=s0")
    page = timeline.page
    timeline.expect_selected("hit 1")
    page.evaluate("for (const key of '...') dispatchEvent(new KeyboardEvent('keydown', {key}))")
    timeline.expect_selected("hit 4")
    page.fill("#find", "hit")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_contain_text(" of 98")
    page.evaluate("location.hash = 'from=695000&to=720000&find=hit'")
    page.wait_for_timeout(100)
    page.keyboard.press("Enter")
    timeline.expect_selected("hit 70")


def test_a_finding_leads_to_its_worst_case(show, load):
    trace = load(train("blocking_sync")[0].document())
    timeline = show(trace, "page=timeline")
    timeline.page.get_by_role("button", name="Summary").click()
    expect(timeline.page.locator(".findings")).to_contain_text("Blocking calls leave GPU 0 idle")
    timeline.page.get_by_text("Show the worst case").click()
    timeline.settle()
    assert timeline.view[1] < 300_000
    assert show(trace, trace.analysis("findings")["link"][0].as_py()).view == timeline.view


def test_the_summary_shows_what_is_ready_and_names_the_rest(show, load, monkeypatch):
    gates = {name: threading.Event() for name in ("top", "findings", "shapes")}
    summarize, analyze = summing.summarize, summing.analyze

    def held_summarize(*given):
        gates["top"].wait()
        return summarize(*given)

    def held_analyze(trace, names, *more):
        if names[0] in gates:
            gates[names[0]].wait()
        if names == ["shapes"]:
            raise spanloom.TraceError("no room left")
        return analyze(trace, names, *more)

    monkeypatch.setattr(summing, "_MANY_SPANS", 0)
    monkeypatch.setattr(summing, "summarize", held_summarize)
    monkeypatch.setattr(summing, "analyze", held_analyze)
    timeline = show(load(train("blocking_sync")[0].document()))
    page = timeline.page
    coming, summary = page.locator(".coming b"), page.locator("#summary")
    try:
        page.get_by_role("button", name="Summary").click()
        expect(coming).to_have_text("Working out: Time by name and by track")
        expect(summary.locator("h2")).to_have_text(["Timeline"])
        gates["top"].set()
        expect(coming).to_have_text("Working out: Findings")
        page.reload()
        summary.locator("section", has_text="Most self time").locator("tbody tr").first.click()
        expect(page.locator("#found")).to_contain_text("1 of ")
        page.get_by_role("button", name="Summary").click()
        expect(coming).to_have_text("Working out: Findings")
        gates["findings"].set()
        expect(coming).to_have_text("Working out: Operators by input shape")
    finally:
        for gate in gates.values():
            gate.set()
    expect(summary).to_contain_text("This page is not whole: no room left")
    expect(coming).to_have_count(0)
    expect(summary.locator(".findings")).to_contain_text("Blocking calls leave GPU 0 idle")


def test_steps_have_the_numbers_that_the_analyses_give_them(show, load):
    trace = load([span(f"ProfilerStep#{551 + n}", 100 * n, 90 + n) for n in range(3)])
    (step,) = trace.analysis("steps", steps=1).to_pylist()
    timeline = show(trace, "page=timeline")
    timeline.page.get_by_role("button", name="Summary").click()
    timeline.page.get_by_label(f"step 1 · {step['name']}").click()
    timeline.expect_selected("ProfilerStep#552")
    expect(timeline.page.locator("#step")).to_have_text("step 1 (0 to 2)")


def test_two_runs_lie_one_above_the_other(show, load):
    before, after = load(train()[0].document()), load(train(gemm_us=600)[0].document(10**7))
    timeline = show(before.beside(after))
    assert timeline.view[1] < 10**8
    tops = [timeline.heading(name).bounding_box()["y"] for name in ("A: before", "B: after")]
    assert tops[0] < tops[1]
    timeline.page.get_by_role("button", name="Summary").click()
    expect(timeline.page.locator("section", has_text="Time lost")).to_contain_text("gemm")


def test_a_report_stands_alone_and_matches_the_summary_page(
    show, load, browser, run, write, tmp_path
):
    document = train("data_loader")[0].document()
    hostile = "</script><img src=x onerror=alert(1)>"
    document["traceEvents"] += [
        span(f"{hostile}{n}" + "x" * 3000, 1, 10**6, tid=n + 9) for n in range(3000)
    ]
    path = write(document)
    assert [run("report", path, "-o", "report.html").returncode for _ in range(2)] == [0, 0]
    assert (tmp_path / "report.html").stat().st_size < 2e6
    refused = run("report", path, "-o", path)
    assert (refused.returncode, spanloom.open(path).analysis("steps").num_rows) == (1, 6)
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".findings")).to_contain_text("waits for the data loader")
        assert (page.locator("img").count(), page.locator(".strip").count()) == (0, 64)
        titles = page.locator("h2").all_inner_texts()
    served = show(spanloom.open(path)).page
    served.get_by_role("button", name="Summary").click()
    expect(served.locator("#summary h2")).to_have_text(titles)
