"""`span`, `mark` and `counter`, in real recorded programs."""

import asyncio
import inspect
import json
import pickle
import subprocess
import sys

import pytest
from support import notices, rows

import spanloom

TREE = """SELECT s.name, p.name FROM spans s LEFT JOIN spans p ON s.parent_id = p.span_id
          ORDER BY s.start_ns"""


@pytest.fixture
def record(record):
    return lambda source: record(source, flags="--without host")


def test_import_loads_only_the_probe():
    source = (
        "import sys; known = set(sys.modules); import spanloom; print(*set(sys.modules) - known)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert {name for name in loaded if "cython" not in name} == {
        "spanloom",
        "spanloom.probe",
        "spanloom.probe._probe",
        "spanloom.probe._writer",
    }


def test_decorated_functions_behave_as_before_when_nothing_records():
    @spanloom.span
    def plain(x, *, y=2):
        """Kept."""
        return x + y

    @spanloom.span("named")
    async def coroutine():
        return 3

    @spanloom.span()
    def generator():
        return (yield 1)

    assert (plain(1), plain.__doc__, str(inspect.signature(plain))) == (3, "Kept.", "(x, *, y=2)")
    assert inspect.iscoroutinefunction(coroutine) and asyncio.run(coroutine()) == 3
    assert inspect.isgeneratorfunction(generator) and list(generator()) == [1]

    class Handler:
        async def __call__(self):
            return 4

    assert inspect.iscoroutinefunction(spanloom.span(Handler()))
    with pytest.raises(TypeError, match="not classes"):
        spanloom.span(Handler)
    with pytest.raises(KeyError), pickle.loads(pickle.dumps(spanloom.span("a", n=1))):
        spanloom.mark("m")
        spanloom.counter("c", 1)
        raise KeyError


def test_spans_marks_and_counters(record):
    trace = record("""
        import time
        with spanloom.span("step", batch=3, name="x"):
            before = time.monotonic_ns()
            with spanloom.span(name="完"):
                time.sleep(0.02)
            spanloom.mark("saved", before=before, after=time.monotonic_ns())
            spanloom.counter("queue", 7)
            spanloom.counter("memory", -0.5, unit="MB")
            try:
                with spanloom.span(404):
                    raise KeyError
            except KeyError:
                pass
    """)
    assert rows(trace, TREE) == [("step", None), ("完", "step"), ("404", "step")]
    assert rows(trace, "SELECT args FROM spans WHERE depth = 0") == [('{"batch":3,"name":"x"}',)]
    assert rows(trace, "SELECT name, unit, value FROM samples") == [
        ("queue", "", 7),
        ("memory", "MB", -0.5),
    ]
    ((start, duration),) = rows(trace, "SELECT start_ns, duration_ns FROM spans WHERE name = '完'")
    clock = json.loads(rows(trace, "SELECT args FROM marks")[0][0])
    assert clock["before"] <= start < start + 20_000_000 <= start + duration <= clock["after"]
    assert rows(trace, "SELECT process, thread, kind FROM tracks") == [
        ("program.py", "MainThread", "thread")
    ]
    assert notices(trace) == {}


def test_any_name_or_argument_is_recorded_without_failing(record):
    trace = record(r"""
        class Hostile:
            def __repr__(self): raise RuntimeError
        class Tensor:
            shape, dtype = (2, 3), "f32"
        loop = []
        loop.append(loop)
        spanloom.mark("a\0\udc80", nan=float("nan"), loop=loop, keys={(1, 2): {3}},
                      text='"\n\udc80',
                      none=None, yes=True, tensor=Tensor(), hostile=Hostile(), huge=10**5000)
        spanloom.mark("n" * 5_000_000, kept=1)
        spanloom.mark("big", text="x" * 5_000_000)
    """)
    odd, long_name, big = rows(trace, "SELECT name, args FROM marks")
    found = json.loads(odd[1])
    assert "Hostile" in found.pop("hostile")
    assert (odd[0], found) == (
        "a\0?",
        {
            "nan": "nan",
            "loop": ["..."],
            "keys": {"(1, 2)": [3]},
            "text": '"\n?',
            "none": None,
            "yes": True,
            "tensor": "Tensor(shape=(2, 3), dtype=f32)",
            "huge": "<int>",
        },
    )
    assert (long_name, big) == (("n" * 1024, '{"kept":1}'), ("big", "{}"))
    assert notices(trace) == {"shortened_event": 2}


def test_decorators_cover_the_run_not_the_creation(record):
    trace = record("""
        import asyncio, threading

        class Model:
            @spanloom.span
            def recurse(self, n):
                return n and self.recurse(n - 1)

        @spanloom.span("generator")
        def generate():
            spanloom.mark("generator")
            return (yield 1)

        @spanloom.span("coroutine")
        async def work():
            await asyncio.sleep(0.001)
            spanloom.mark("coroutine")

        @spanloom.span("stream")
        async def stream():
            try:
                assert (yield 1) == "sent"
                yield 2
            except KeyError:
                spanloom.mark("stream")
                yield 3

        async def main(made):
            await made
            items = stream()
            assert [await anext(items), await items.asend("sent")] == [1, 2]
            assert await items.athrow(KeyError()) == 3
            await items.aclose()

        Model().recurse(1)
        made, generator, never_started = work(), generate(), generate()
        spanloom.mark("made")
        next(generator)
        finisher = threading.Thread(target=list, args=[generator])
        finisher.start()
        finisher.join()
        asyncio.run(main(made))
    """)
    assert rows(trace, TREE) == [
        ("Model.recurse", None),
        ("Model.recurse", "Model.recurse"),
        ("generator", None),
        ("coroutine", None),
        ("stream", None),
    ]
    query = """SELECT count(*) FROM spans JOIN marks USING (name)
               WHERE time_ns BETWEEN start_ns AND start_ns + duration_ns
               AND start_ns > (SELECT time_ns FROM marks WHERE name = 'made')"""
    assert rows(trace, query) == [(3,)]


def test_threads_lose_nothing_when_the_ring_fills_many_times(record):
    trace = record("""
        import sys, threading
        sys.setswitchinterval(1e-5)
        shared = spanloom.span("shared")
        def work(name):
            for i in range(50_000):
                with shared, spanloom.span(name + "." * (i % 300), i=i):
                    pass
        threads = [threading.Thread(target=work, args=[f"t{n}"], name=f"t{n}") for n in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    query = """SELECT thread, rtrim(name, '.'), depth, count(*), count(DISTINCT args)
               FROM spans JOIN tracks USING (track_id) WHERE category = 'user'
               GROUP BY ALL ORDER BY ALL"""
    assert rows(trace, query) == [
        row
        for t in ("t0", "t1", "t2", "t3")
        for row in ((t, "shared", 0, 50_000, 1), (t, t, 1, 50_000, 50_000))
    ]
    assert notices(trace) == {}


def test_short_threads_do_not_share_a_track(record):
    trace = record("""
        import threading
        for n in range(20):
            thread = threading.Thread(target=spanloom.mark, args=[str(n)], name=str(n))
            thread.start()
            thread.join()
    """)
    assert rows(
        trace, "SELECT count(*) FROM marks JOIN tracks USING (track_id) WHERE name = thread"
    ) == [(20,)]


def test_each_asyncio_task_has_its_own_track(record):
    trace = record("""
        import asyncio
        async def work(name, pause):
            with spanloom.span(name):
                await asyncio.sleep(pause)
                with spanloom.span("in " + name):
                    await asyncio.sleep(pause)
        async def main():
            pauses = {"a": 0.02, "b": 0.001}
            await asyncio.gather(*(asyncio.create_task(work(n, pauses[n]), name=n) for n in "ab"))
        with spanloom.span("loop"):
            asyncio.run(main())
            spanloom.mark("after")
    """)
    assert sorted(rows(trace, TREE)) == [
        ("a", None),
        ("b", None),
        ("in a", "a"),
        ("in b", "b"),
        ("loop", None),
    ]
    assert rows(trace, "SELECT thread, kind FROM tracks") == [
        ("MainThread", "thread"),
        ("a", "task"),
        ("b", "task"),
    ]
    assert rows(trace, "SELECT track_id FROM marks") == [(0,)]


def test_forks_and_subprocesses_land_in_one_trace(record):
    trace = record("""
        import multiprocessing, os, subprocess, sys
        @spanloom.span("worker")
        def work():
            pass
        if __name__ == "__main__":
            with spanloom.span("parent"):
                if child := os.fork():
                    os.waitpid(child, 0)
                else:
                    with spanloom.span("forked"):
                        pass
            if not child:
                os._exit(0)
            for method in ("fork", "spawn", "forkserver"):
                process = multiprocessing.get_context(method).Process(target=work, name=method)
                process.start()
                process.join()
            source = "import spanloom\\nwith spanloom.span('ranked'): pass"
            subprocess.run([sys.executable, "-c", source], env=os.environ | {"RANK": "5"})
    """)
    query = """SELECT name, process, rank, depth FROM spans JOIN tracks USING (track_id)
               ORDER BY start_ns"""
    assert rows(trace, query) == [
        ("parent", "program.py", None, 0),
        ("forked", "program.py", None, 0),
        *(("worker", method, None, 0) for method in ("fork", "spawn", "forkserver")),
        ("ranked", "python", 5, 0),
    ]
    assert rows(trace, "SELECT count(DISTINCT pid) FROM tracks") == [(6,)]
    assert notices(trace) == {}


def test_signal_handlers_can_record(record):
    trace = record("""
        import signal
        handled = []
        def handle(*_):
            with spanloom.span("handler", n=1):
                handled.append(1)
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 5e-4)
        for i in range(200_000):
            with spanloom.span("work" * 50, i=i):
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        spanloom.counter("handled", len(handled))
    """)
    ((handled,),) = rows(trace, "SELECT value FROM samples")
    found = notices(trace)
    kept = handled - found.pop("dropped_event", 0)
    query = "SELECT count(*) FROM spans WHERE category = 'user' GROUP BY name ORDER BY name"
    assert rows(trace, query) == [(kept,), (200_000,)]
    assert found == {}
