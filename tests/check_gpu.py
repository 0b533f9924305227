"""Tests that need an NVIDIA GPU. pytest collects them only by name: `make test-gpu`."""

from support import notices, rows, value

SETUP = """
    import os, time, torch
    assert not torch.cuda.is_initialized()
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    def train(steps):
        for _ in range(steps):
            model(torch.ones(256, 1024).cuda()).sum().backward()
            optimizer.step()
"""
UPLOADS = (
    "SELECT count(*) FROM spans WHERE name LIKE 'Memcpy HtoD%' AND (args ->> 'bytes') = '1048576'"
)


def test_windows_keep_every_kernel_and_copy_with_its_launch(record):
    trace = record(
        SETUP
        + """
    x = torch.ones(1 << 24, device="cuda")
    for _ in range(400):
        with spanloom.span("around"):
            x.sin()
            torch.cuda.synchronize()
        train(1)
    """,
        flags="--item torch --set torch.window=100ms",
    )
    assert value(trace, "SELECT count(*) FROM spans WHERE name LIKE 'saving%'") > 4
    assert value(trace, UPLOADS) == 400
    assert value(trace, UPLOADS.replace("1048576", "4194304")) == 4  # the weights, first of all
    enclosed = """SELECT count(*), min(k.start_ns - a.start_ns),
                         min(a.start_ns + a.duration_ns - k.start_ns - k.duration_ns)
                  FROM (FROM spans WHERE category = 'kernel' AND name LIKE '%sin_kernel%') k
                  ASOF JOIN (FROM spans WHERE name = 'around') a ON k.start_ns >= a.start_ns"""
    ((count, after_start_ns, before_end_ns),) = rows(trace, enclosed)
    print(f"kernels start at least {after_start_ns} ns inside, and end {before_end_ns} ns inside")
    assert (count, before_end_ns >= 0) == (400, True)
    unlaunched = """SELECT count(*) FROM spans k WHERE category IN ('kernel', 'gpu_memcpy') AND (
        NOT EXISTS (FROM flows WHERE to_ns = k.start_ns AND to_track = k.track_id AND from_ns > 0)
        OR correlation NOT IN (SELECT correlation FROM spans WHERE category LIKE 'cuda_%'))"""
    assert value(trace, unlaunched) == 0
    kinds = """SELECT DISTINCT kind, labels FROM spans JOIN tracks USING (track_id)
               WHERE category = 'kernel'"""
    assert rows(trace, kinds) == [("device", "GPU 0")]
    assert value(trace, "SELECT count(*) FROM spans WHERE name = 'AddmmBackward0'") == 1600
    assert notices(trace) == {}


def test_selected_steps_and_a_kill(record):
    source = SETUP + "    train(30)\n    os.kill(os.getpid(), 9)"
    trace = record(source, 137, "--item torch --steps 10:20")
    assert value(trace, UPLOADS) == 10


def test_a_fork_before_cuda_can_still_use_it(record):
    source = """
    import multiprocessing, torch
    def work():
        torch.nn.Linear(8, 8)(torch.ones(8))
        assert torch.ones(8, device="cuda").sin().sum() > 0
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert child.exitcode == 0
    """
    trace = record(source, flags="--item torch", timeout=40)
    assert value(trace, "SELECT count(*) FROM spans WHERE name LIKE '%sin_kernel%'") == 1
    assert value(trace, "SELECT count(*) FROM spans WHERE name = 'aten::linear'") == 1


def test_devices_can_still_be_hidden_after_the_import(record):
    source = """
    import os, torch
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert not torch.cuda.is_available()
    torch.nn.Linear(8, 8)(torch.ones(8))
    """
    trace = record(source, flags="--item torch", timeout=40)
    assert value(trace, "SELECT count(*) FROM spans WHERE name = 'aten::linear'") == 1


def test_cuda_graphs_loaders_and_compiled_code_run_on(record):
    trace = record(
        SETUP
        + """
    x = torch.ones(256, 1024, device="cuda")
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        for _ in range(3):
            model(x).sum().backward()
            optimizer.step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x).sin().sum().backward()
        optimizer.step()
    for _ in range(50):
        graph.replay()
        spanloom.step()
    data = torch.utils.data.DataLoader(torch.ones(64, 1024), 8, num_workers=2, pin_memory=True)
    compiled = torch.compile(model, fullgraph=True)
    for batch in data:
        compiled(batch.cuda()).sum().backward()
        optimizer.step()
        spanloom.step()
    """,
        flags="--item torch --set torch.window=0",
        timeout=400,
    )
    assert value(trace, "SELECT count(*) FROM spans WHERE name LIKE '%sin_kernel%'") == 50
    assert value(trace, "SELECT count(*) FROM spans WHERE name = 'DataLoader fetch'") == 8
    assert notices(trace) == {}


def test_nvml_sees_a_busy_gpu(record):
    source = """
    x = torch.ones(8192, 8192, device="cuda")
    began = time.monotonic()
    while time.monotonic() - began < 3:
        (x @ x).sum().item()
    """
    trace = record(SETUP + source, flags="--item nvml")
    most = dict(
        rows(trace, "SELECT name, max(value) FROM samples WHERE name LIKE 'GPU 0%' GROUP BY 1")
    )
    print(most)
    assert most["GPU 0 use"] > 90 and most["GPU 0 memory"] > 512 << 20
    assert 50 < most["GPU 0 power"] < 1500 and 500 < most["GPU 0 SM clock"] < 4000
    assert len(most) == 11 and notices(trace) == {}
