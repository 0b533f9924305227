"""`spanloom view` and `trace.view()`: starting, stopping, and following a recording."""

import gc
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from support import SPANLOOM, recording, span, wait_for
from viewing import Client

import spanloom
from spanloom.api import trace as trace_module


@pytest.fixture
def view():
    started = []

    def view(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen([SPANLOOM, "view", *map(str, arguments)], **pipes | options)
        )
        return started[-1], Client(started[-1].stdout.readline().strip())

    yield view
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_pipe_is_shown_and_leaves_nothing_behind(view, write, cache, tmp_path, ending):
    (spill := tmp_path / "tmp").mkdir()
    with write([span("a", 0, 1)]).open() as file:
        process, client = view(
            "-",
            "--no-browser",
            stdin=file,
            env=os.environ | {"TMPDIR": str(spill)},
            preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
        )
    assert client.ask("details", id="s0")["name"] == "a"
    assert client.ask("sql", query="SELECT depth FROM spans")["rows"] == [["0"]]
    process.send_signal(ending)
    assert (process.communicate(timeout=30), process.returncode) == (("", ""), 0)
    assert [*cache.iterdir(), *spill.iterdir()] == []


def test_bad_input_and_a_taken_port_get_one_line(run, write):
    missing = run("view", "missing.json")
    assert (missing.returncode, missing.stderr) == (
        1,
        "spanloom: missing.json: No such file or directory\n",
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("view", write([span("a", 0, 1)]), "--port", port)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"spanloom: port {port}: Address already in use; choose another\n"


def test_the_browser_gets_an_address_that_works_once(view, write, tmp_path):
    browser = write('#!/bin/sh\necho "$1" > opened.new; mv opened.new opened', "browser")
    browser.chmod(0o755)
    _, client = view(write([span("a", 0, 1)]), env=os.environ | {"BROWSER": str(browser)})
    wait_for((tmp_path / "opened").exists)
    path = urlsplit((tmp_path / "opened").read_text().strip()).path
    assert path != client.url.path
    assert client.request("GET", path).headers["Location"] == client.url.path
    assert client.request("GET", path).status == 403


def test_without_a_screen_it_says_how_to_tunnel(view, write):
    bare = {
        k: v for k, v in os.environ.items() if k not in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    }
    process, client = view(write([span("a", 0, 1)]), env=bare)
    assert f"ssh -L {client.url.port}:127.0.0.1:{client.url.port}" in process.stderr.readline()


def test_a_viewer_keeps_its_trace_and_closes_with_it(load):
    with load([span("kept", 0, 1)]).view(browser=False) as viewer:
        gc.collect()
        assert Client(viewer.url).ask("details", id="s0")["name"] == "kept"
    with load([span("a", 0, 1)]) as trace:
        trace.view(browser=False).close()
        viewer = trace.view(browser=False)
        assert trace.sql("FROM spans").num_rows == 1
    assert viewer.is_closed


def test_a_long_recording_is_followed_by_its_end_and_shown_whole_on_request(
    program, cache, monkeypatch
):
    monkeypatch.setattr(trace_module, "_FOLLOWED_EVENTS", 1000)
    source = """
        with spanloom.span("all"):
            for _ in range(1_500_000):
                with spanloom.span("a"): pass
            print(flush=True)
            input()
    """

    def count(outline):
        return sum(track["spans"] for track in outline["tracks"])

    with recording(program(source), "--buffer-size 256MB", stdin=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with spanloom.open("run.loom") as trace:
            client = Client(trace.view(browser=False).url)
            end = client.ask("outline", known=0)
            (gap,) = (gap for gap in end["gaps"] if gap["kind"] == "left_out")
            assert end["is_live"] and count(end) + gap["count"] >= 1_500_001 > count(end)
            newest = client.ask("search", find="a", back=True, time=2**63 - 1, place=0)[0][0]
            assert client.ask("details", id=newest)["parents"][0]["unfinished"]
            assert client.ask("sql", query="SELECT count(depth) FROM spans")["rows"] == [
                [str(count(end))]
            ]
            whole = client.ask("outline", known=end["generation"], whole=True)
            assert (count(whole), whole["gaps"]) == (1_500_001, [])
            assert client.ask("details", id=newest)["name"] == "a"
            recorder.communicate("\n")
            done = client.ask("outline", known=whole["generation"])
            assert (count(done), done["is_live"]) == (1_500_001, False)
    assert len(list(cache.iterdir())) == 1  # the finished trace's index


def test_a_trace_that_was_viewed_opens_without_the_query_engine(write):
    path = write([span("a", 0, 1)])
    script = f"""if True:
        import sys, spanloom
        spanloom.open({str(path)!r}).view(browser=False)
        print("duckdb" in sys.modules)"""
    found = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert found[1] == "False\n"


def test_a_real_kernel_without_widgets_views_and_queries(write):
    from jupyter_client.manager import run_kernel

    source = f"""import spanloom
trace = spanloom.open({str(write([span("a", 0, 1)]))!r})
assert trace.summary()["by_total"].num_rows == trace.sql("FROM spans").num_rows == 1
trace.view()"""
    said = []
    with run_kernel(extra_arguments=["--HistoryManager.enabled=False"]) as kernel:
        reply = kernel.execute_interactive(source, output_hook=said.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        (shown,) = (each["content"]["data"] for each in said if "data" in each["content"])
        client = Client(shown["text/html"].split('"')[1])
        assert client.ask("details", id="s0")["name"] == "a"
        assert client.ask("summary")["sections"]


@pytest.mark.parametrize("ending", ["trace.close()", "pass"])
def test_ending_in_the_middle_of_a_query_is_clean(program, write, ending):
    source = f"""
        import threading, time, urllib.request
        from spanloom.viewer import search
        began = threading.Event()
        def endless(scene, asked):
            scene.rows("SELECT 1")
            began.set()
            scene.rows("SELECT sum(hash(range)) FROM range(10000000000000)")
        search.count = endless
        trace = spanloom.open({str(write([span("a", 0, 1)]))!r})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        def ask(url):
            try: opener.open(url + "count", b"{{}}")
            except OSError: pass
        threading.Thread(target=ask, args=[trace.view(browser=False).url], daemon=True).start()
        began.wait(); time.sleep(0.1)
        {ending}
    """
    done = subprocess.run(program(source), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_forked_child_neither_hangs_nor_keeps_the_port(program, write):
    source = f"""
        import os
        trace = spanloom.open({str(write([span("a", 0, 1)]))!r})
        viewer, (ready, done) = trace.view(browser=False), (os.pipe(), os.pipe())
        if not os.fork():
            trace.close()
            os.write(ready[1], b".")
            os.read(done[0], 1)
            raise SystemExit
        os.read(ready[0], 1)
        viewer.close()
        trace.view(viewer.port, browser=False)
        os.write(done[1], b".")
        assert os.wait()[1] == 0 and trace.sql("FROM spans").num_rows == 1
    """
    assert subprocess.run(program(source), timeout=60).returncode == 0


def test_ids_hold_while_a_flight_recorder_runs_and_is_renamed(program):
    source = """
        import itertools, select, sys
        with spanloom.span("outer"):
            print(flush=True)
            for n in itertools.count():
                spanloom.mark(f"mark {n}")
                with spanloom.span("op"):
                    if select.select([sys.stdin], [], [], 0.002)[0]: break
    """
    with recording(program(source), "--keep 1s", stdin=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        with spanloom.open("run.loom") as trace:
            client, known = Client(trace.view(browser=False).url), 0
            last = {"back": True, "time": 2**63 - 1, "place": 0}
            outer = client.ask("details", id=client.ask("search", find="outer", **last)[0][0])
            os.rename("run.loom", "moved.loom")
            while not (outline := client.ask("outline", known=known))["gaps"]:
                known = outline["generation"]
            mark = client.ask("search", find="mark", **last)[0][0]
            assert client.ask("details", id=mark)["name"] == f"mark {mark[1:]}"
            assert client.ask("details", id=outer["event"]["id"])["name"] == "outer"
        recorder.communicate("\n")
