"""The `opencl` item, on a real OpenCL device, and its clock."""

from importlib.util import find_spec
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from support import messages, needs, notices, rows, value

from spanloom.inject.commands import Command, DeviceClock

needs_opencl = needs(
    find_spec("pyopencl") and any(Path("/etc/OpenCL/vendors").glob("*.icd")),
    "pip install pyopencl, and apt install pocl-opencl-icd",
)

SETUP = """
    import os, time, numpy, pyopencl as cl, pyopencl.array
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    data = numpy.ones(1 << 16, "f")
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, data.nbytes)
    source = "kernel void twice(global float* x) { x[get_global_id(0)] *= 2; }"
    twice = cl.Program(context, source).build().twice
"""


@needs_opencl
def test_kernels_and_transfers_lie_within_the_spans_around_them(record):
    trace = record(
        SETUP
        + """
    for _ in range(100):
        with spanloom.span("write buffer"):
            cl.enqueue_copy(queue, buffer, data)
        with spanloom.span("twice"):
            twice(queue, data.shape, None, buffer).wait()
    cl.enqueue_copy(queue, data, buffer, is_blocking=False)
    queue.finish()
    assert data[0] == 2
    other = cl.CommandQueue(context, properties=0)
    assert (cl.array.zeros(other, 10, "f") + 1).get().sum() == 10
    """,
        flags="--item opencl",
    )
    query = """SELECT work.name, work.category, work.args, count(*)
               FROM spans work JOIN tracks USING (track_id)
               JOIN spans around ON around.name = work.name
               WHERE kind = 'device' AND around.category = 'user' AND work.duration_ns > 0
               AND around.start_ns <= work.start_ns
               AND work.start_ns + work.duration_ns <= around.start_ns + around.duration_ns
               GROUP BY ALL ORDER BY ALL"""
    assert rows(trace, query) == [
        ("twice", "kernel", '{"global_size": [65536]}', 100),
        ("write buffer", "gpu_memcpy", '{"bytes": 262144}', 100),
    ]
    launched = """SELECT launch.name, count(*) FROM spans work JOIN spans launch USING (correlation)
                  JOIN flows ON to_ns = work.start_ns AND to_track = work.track_id
                  WHERE work.name = 'twice' AND launch.category = 'opencl_runtime'
                  AND from_ns BETWEEN launch.start_ns AND work.start_ns GROUP BY 1"""
    assert rows(trace, launched) == [("clEnqueueNDRangeKernel", 100)]
    assert value(trace, "SELECT count(*) FROM tracks WHERE kind = 'device'") == 2
    assert notices(trace) == {}


@needs_opencl
def test_a_killed_program_keeps_the_kernels_that_finished(record):
    source = """
    for _ in range(20):
        twice(queue, data.shape, None, buffer)
    queue.finish()
    os.kill(os.getpid(), 9)
    """
    trace = record(SETUP + source, 137, "--item opencl")
    assert value(trace, "SELECT count(duration_ns) FROM spans WHERE category = 'kernel'") == 20


@needs_opencl
def test_sizes_and_a_queue_that_is_out_of_order(record):
    source = """
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    unordered = cl.CommandQueue(context, None, flag)
    twice(unordered, [16], None, buffer, wait_for=[blocker := cl.UserEvent(context)])
    other = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096)
    twice(unordered, [1024], (16,), other).wait()
    cl.enqueue_fill_buffer(queue, other, numpy.float32(0), 0, 2048)
    cl.enqueue_copy(queue, other, other, byte_count=64, dst_offset=64).wait()
    os._exit(0)
    """
    trace = record(SETUP + source, flags="--item opencl")
    query = "SELECT name, args FROM spans WHERE category <> 'opencl_runtime' ORDER BY start_ns"
    assert rows(trace, query) == [
        ("twice", '{"global_size": [1024], "local_size": [16]}'),
        ("fill buffer", '{"bytes": 2048}'),
        ("copy buffer", '{"bytes": 64}'),
    ]


def test_a_program_that_never_uses_it_is_told(record):
    assert "imported pyopencl" in messages(record("", flags="--item opencl"))


@given(
    st.integers(-(10**18), 10**18),
    st.floats(-4e-4, 4e-4),
    st.lists(st.tuples(*[st.integers(0, 10**7)] * 3), min_size=1),
)
def test_a_drifting_device_is_placed_between_its_launch_and_the_truth(offset, drift, launches):
    clock, now = DeviceClock(), 0
    for gap, before_queued, after_queued in launches:
        before = now + gap
        queued, now = before + before_queued, before + before_queued + after_queued
        on_device = offset + queued + int(before * drift)
        placed = on_device + clock.offset_ns(Command("", 0, before, now), on_device)
        assert before <= placed <= queued + 2
