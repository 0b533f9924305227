"""The `torch` item, on real PyTorch. `check_gpu.py` has what needs a GPU."""

import json
import os
import signal
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import psutil
from kills import kill_all
from support import messages, needs, notices, recording, rows, value

import spanloom

pytestmark = needs(find_spec("torch"), "pip install torch")

MODEL = """
    import os, sys, time, torch
    torch.set_num_threads(1)
    model = torch.nn.Linear(8, 8)
    def train(steps, optimizer=None):
        optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(steps):
            model(torch.ones(4, 8)).sum().backward()
            optimizer.step()
"""
COUNT = "SELECT count(*) FROM spans WHERE name = '{}'"


def steps_of(trace):
    query = "SELECT name[14:]::INT FROM spans WHERE category = 'step' ORDER BY start_ns"
    return [number for (number,) in rows(trace, query)]


def test_windows_lose_no_operator_and_share_the_clock(record):
    trace = record(
        MODEL
        + """
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.ones(8, 8)
    for _ in range(300):
        with torch.profiler.record_function("iteration"):
            with spanloom.span("around"):
                torch.bmm(x[None], x[None])
            train(1, optimizer)
    """,
        flags="--item torch --set torch.window=20ms --set torch.shapes",
    )
    assert value(trace, COUNT.format("saving PyTorch''s window")) > 3
    for name in ("aten::linear", "aten::bmm", "Optimizer.step#SGD.step"):
        assert value(trace, COUNT.format(name)) == 300
    assert 300 <= value(trace, COUNT.format("iteration")) < 330  # a stall can split one
    assert steps_of(trace) == list(range(300))
    parents = """SELECT p.name, count(*) FROM spans s JOIN spans p ON s.parent_id = p.span_id
                 WHERE s.name = 'aten::bmm' GROUP BY 1"""
    assert rows(trace, parents) == [("around", 300)]
    shapes = "SELECT DISTINCT args ->> 'Input Dims' FROM spans WHERE name = 'aten::bmm'"
    assert json.loads(value(trace, shapes)) == [[1, 8, 8], [1, 8, 8]]
    assert value(trace, "SELECT count(*) FROM flows WHERE from_ns IS NULL OR to_ns IS NULL") == 0
    assert value(trace, "SELECT count(*) FROM flows") >= 300
    assert notices(trace) == {}
    assert not Path("run.loom/spool").exists()


def test_a_crash_loses_only_the_open_window(record):
    source = MODEL + "    train(50)\n    os.kill(os.getpid(), 9)"
    trace = record(source, 137, "--item torch --set torch.window=0")
    assert value(trace, COUNT.format("aten::linear")) == 50
    assert steps_of(trace) == list(range(50))
    assert "the last window was not saved" in messages(trace)


def test_saved_windows_outlive_a_kill_of_everything(program):
    source = "    print(flush=True); input(); train(20); print(flush=True); input()"
    with recording(program(MODEL + source), "--item torch --set torch.window=0", stdin=-1) as job:
        job.stdout.readline()
        *helpers, _ = psutil.Process(job.pid).children()
        for process in helpers:  # so that the backend reads none of them
            process.suspend()
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        kill_all(job)
    trace = spanloom.open("run.loom")
    assert value(trace, COUNT.format("aten::linear")) == 20
    assert not any(Path("run.loom").glob("spool*"))


def test_an_interrupt_during_a_save_reaches_the_program_and_loses_nothing(record):
    source = """
    import signal
    class Late(Exception):
        pass
    def interrupt(*_):
        raise Late
    signal.signal(signal.SIGALRM, interrupt)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model(torch.ones(8))
    for _ in range(20_000):
        torch.ones(1).sin()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        optimizer.step()
        time.sleep(10)
        sys.exit("the interrupt was swallowed")
    except Late:
        train(2, optimizer)
    profile = torch.autograd.profiler.profile
    start = profile._start_trace
    profile._start_trace = lambda _: signal.raise_signal(signal.SIGALRM)
    try:
        optimizer.step()
    except Late:
        profile._start_trace = start
        train(2, optimizer)
    """
    quiet = "    import spanloom.inject.kineto as k; k.Profiler._start_clock = lambda self: None\n"
    trace = record(quiet + MODEL + source, flags="--item torch --set torch.window=0")
    assert (value(trace, COUNT.format("aten::sin")), notices(trace)) == (20_000, {})
    assert value(trace, COUNT.format("aten::linear")) >= 3


def test_selected_steps_inside_an_annotation_that_outlasts_them(record):
    trace = record(
        MODEL + "    with torch.profiler.record_function('all'):\n        train(30)",
        flags="--item torch --steps 10:20 --set torch.memory --set torch.stacks",
    )
    assert steps_of(trace) == list(range(10, 20))
    assert value(trace, COUNT.format("aten::linear")) == 10
    assert value(trace, COUNT.format("all")) >= 1
    assert value(trace, "SELECT count(*) FROM marks WHERE name = '[memory]'") > 0
    assert value(trace, "SELECT count(*) FROM spans WHERE category = 'python_function'") > 0


def test_steps_are_found_without_the_item_and_with_two_optimizers(record):
    trace = record(
        MODEL
        + """
    class Subclass(torch.optim.SGD):
        def step(self):
            super().step()
    first, second = (kind(model.parameters(), lr=0.01) for kind in (Subclass, torch.optim.SGD))
    for number in range(9):
        spanloom.mark(str(number))
        train(1, first)
        second.step()
    """,
        flags="--steps 3:5",
    )
    assert rows(trace, "SELECT name FROM marks") == [("3",), ("4",)]


def test_with_no_steps_windows_turn_over_only_outside_operators(record):
    trace = record(
        MODEL
        + """
    import warnings
    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            time.sleep(0.02)
            return model(x)
    compiled = torch.compile(model, backend="eager")
    time.sleep(0.1)
    warnings.simplefilter("error", UserWarning)
    torch._dynamo.config.error_on_recompile = True
    for _ in range(50):
        Slow.apply(compiled(torch.ones(8)))
        time.sleep(0.02)
    os._exit(0)
    """,
        flags="--item torch --set torch.window=20ms",
    )
    slow = "SELECT count(*), min(duration_ns) FROM spans WHERE name = 'Slow'"
    ((count, shortest_ns),) = rows(trace, slow)
    assert count > 25 and shortest_ns > 19e6
    assert "the last window was not saved" in messages(trace)


def test_a_window_waits_for_a_collective_in_flight(record):
    source = """
    import torch.distributed as dist
    def work(rank, store):
        dist.init_process_group("gloo", store, rank=rank, world_size=2)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(3):
            time.sleep(0.2 * rank)
            sent = dist.all_reduce(torch.ones(1), async_op=True)
            train(1, optimizer)
            sent.wait()
        dist.destroy_process_group()
    if __name__ == "__main__":
        store = f"file://{os.getcwd()}/store"
        torch.multiprocessing.start_processes(work, [store], 2, start_method="fork")
    """
    freed_at_once = {"MALLOC_MMAP_THRESHOLD_": "16384", "GLOO_SOCKET_IFNAME": "lo"}
    flags = "--item torch --set torch.window=0"
    trace = record(MODEL + source, flags=flags, env=os.environ | freed_at_once)
    assert value(trace, COUNT.format("aten::linear")) == 6
    assert "a collective was in flight" in messages(trace)


def test_the_programs_own_profiler_and_torchscript_still_work(record):
    trace = record(
        MODEL
        + """
    @torch.jit.script
    def scripted(x):
        with torch.autograd.profiler.record_function("scripted"):
            return x + 1
    assert scripted(torch.ones(1)) == 2
    train(2)
    with torch.profiler.profile() as profile:
        train(3)
    assert sum(event.name == "aten::linear" for event in profile.events()) == 3
    with torch.autograd.profiler.emit_itt():
        train(1)
    """,
        flags="--item torch",
    )
    assert value(trace, COUNT.format("aten::linear")) == 2
    assert "started PyTorch's profiler itself" in messages(trace)


def test_from_inside_a_program(program, run):
    source = """
    train(2)
    for name, steps in (("a.loom", 3), ("b.loom", 4)):
        with spanloom.record(name, items=["torch"]):
            train(steps)
        train(1)
    with torch.profiler.profile() as profile, spanloom.record("c.loom", items=["torch"]):
        train(1)
    assert profile.events()
    assert not torch.autograd._profiler_enabled() and "SPANLOOM_HOOKS" not in os.environ
    """
    assert os.spawnv(os.P_WAIT, sys.executable, program(MODEL + source)) == 0
    for name, steps in (("a.loom", 3), ("b.loom", 4)):
        trace = spanloom.open(name)
        assert value(trace, COUNT.format("aten::linear")) == steps
        assert (steps_of(trace), notices(trace)) == (list(range(steps)), {})


def test_workers_forked_and_spawned_learn_their_ranks(record):
    trace = record(
        MODEL
        + """
    def work(rank, folder):
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=1)
        train(3)
        torch.distributed.destroy_process_group()
    if __name__ == "__main__":
        torch.optim.SGD(model.parameters(), lr=0.01)
        for method in ("fork", "spawn"):
            os.mkdir(method)
            folder = os.path.abspath(method)
            torch.multiprocessing.start_processes(work, [folder], start_method=method)
    """,
        flags="--item torch",
    )
    query = """SELECT process[:4], rank, count(*) FROM spans JOIN tracks USING (track_id)
               WHERE name = 'aten::linear' GROUP BY ALL ORDER BY ALL"""
    assert rows(trace, query) == [("Fork", 0, 3), ("Spaw", 0, 3)]


def test_a_hung_torchrun_job_shows_where_each_rank_is(write, run):
    source = """
    torch.distributed.init_process_group("gloo")
    def exchange():
        os.write(1, b"stuck\\n")
        torch.distributed.all_reduce(torch.ones(1))
    def read_shard():
        os.write(1, b"stuck\\n")
        time.sleep(600)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in torch.utils.data.DataLoader(range(4), num_workers=1):
        train(1, optimizer)
    read_shard() if torch.distributed.get_rank() else exchange()
    """
    script = write(textwrap.dedent(MODEL + source), "train.py")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*launcher, "--local-addr=127.0.0.1", "--nproc-per-node=2", script]
    flags = "--item torch --item python --set torch.window=0"
    with recording(command, flags, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as job:
        try:
            assert [job.stdout.readline(), job.stdout.readline()] == ["stuck\n"] * 2
            shown = run("summary", "run.loom").stdout
        finally:
            job.send_signal(signal.SIGTERM)
    assert "rank 0: train.py / MainThread: in __main__.<module> > exchange (" in shown
    assert "rank 1: train.py / MainThread: in __main__.<module> > read_shard (" in shown
    query = """SELECT name, rank, count(*), count(DISTINCT pid)
               FROM spans JOIN tracks USING (track_id)
               WHERE name IN ('aten::linear', 'DataLoader fetch') GROUP BY ALL ORDER BY ALL"""
    assert rows(spanloom.open("run.loom"), query) == [
        (name, rank, 4, 1) for name in ("DataLoader fetch", "aten::linear") for rank in (0, 1)
    ]
