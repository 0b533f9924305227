"""The cost of one span: `spans.py [OUT.loom]` prints nanoseconds by tool, as JSON.

With OUT, every tool is recording. Rounds alternate between the tools, so that all meet the same
machine. The loop is included; saving is not, though spanloom's goes on beside it.
"""

import contextlib
import json
import statistics
import sys
import timeit

import nvtx
import torch
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NoOpTracer
from viztracer import VizTracer

import spanloom

ROUNDS, MANY, FEW = 15, 200_000, 5_000


class Empty:
    def __init__(self, name):
        pass

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        pass


@contextlib.contextmanager
def empty_generator(name):
    yield


def main(out=None):
    viztracer = VizTracer(verbose=0)
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    telemetry = provider.get_tracer("benchmark") if out else NoOpTracer()
    idle = contextlib.nullcontext
    # Each tool: its span, how many a round, and what switches it on.
    tools = {
        "spanloom": (spanloom.span, MANY, idle),
        "empty Python class": (Empty, MANY, idle),
        "empty @contextmanager": (empty_generator, FEW, idle),
        "VizTracer log_event": (viztracer.log_event, FEW, lambda: tracing(viztracer)),
        "PyTorch record_function": (torch.profiler.record_function, FEW, torch.profiler.profile),
        "OpenTelemetry": (telemetry.start_as_current_span, FEW, idle),
    }
    if not out:
        tools["nvtx.annotate"] = (nvtx.annotate, MANY, idle)  # recording needs Nsight
    costs = {name: [] for name in tools}
    with spanloom.record(out) if out else idle():
        for _ in range(ROUNDS):
            for name, (span, count, switch) in tools.items():
                with switch() if out else idle():
                    seconds = timeit.timeit(
                        "with span('name'): pass", number=count, globals={"span": span}
                    )
                costs[name].append(seconds / count * 1e9)
    if out:
        recorded = spanloom.open(out).sql("SELECT count(duration_ns) FROM spans")[0][0].as_py()
        assert recorded == ROUNDS * MANY, recorded
    print(json.dumps({name: statistics.median(each) for name, each in costs.items()}))


@contextlib.contextmanager
def tracing(viztracer):
    viztracer.start()
    yield
    viztracer.stop()
    viztracer.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
