"""A simulated training loop in PyTorch's format, healthy unless it is given a fault."""

import json
import random

from support import event, span


class Rank:
    """Times are microseconds. The device runs what is launched, in order, on two streams."""

    def __init__(self, rank=None, device=0):
        self.rank, self.device = rank, device
        self.host, self.free, self.events, self.count = 1000, {7: 0, 20: 0}, [], 0

    def around(self, name, category, began, **args):
        self.events.append(span(name, began, self.host - began, cat=category, args=args))

    def pass_time(self, name, length, category="cpu_op"):
        self.host += length
        self.around(name, category, self.host - length)

    def launch(self, operator, name, length, stream=7, after=0, category="kernel", **args):
        began, self.count = self.host, self.count + 1
        self.host += 1
        call = "cudaMemcpyAsync" if category == "gpu_memcpy" else "cudaLaunchKernel"
        link = {"correlation": self.count + 1000 * self.device}
        self.events.append(span(call, self.host, 3, cat="cuda_runtime", args=link))
        self.host += 4
        self.around(operator, "cpu_op", began, **{"Input Dims": [[length]]})
        start = max(self.host, self.free[stream] + 1, after)
        self.free[stream] = start + length
        self.events.append(
            span(
                name,
                start,
                length,
                cat=category,
                pid=self.device + 100,
                tid=stream,
                args=link | args,
            )
        )
        return self.events[-1]

    def synchronize(self):
        began, self.host = self.host, max(self.host, *self.free.values()) + 2
        self.around("cudaStreamSynchronize", "cuda_runtime", began)
        self.around("aten::item", "cpu_op", began)

    def document(self, skew_us=0, **metadata):
        label = event(
            "M", "process_labels", pid=self.device + 100, args={"labels": f"GPU {self.device}"}
        )
        events = [each | {"ts": each["ts"] + skew_us} for each in self.events]
        known = {} if self.rank is None else {"distributedInfo": {"rank": self.rank}}
        return known | metadata | {"traceEvents": [*events, label]}


def train(fault=None, *, ranks=1, steps=6, slow=None, gemm_us=500, seed=None, first_us=0):
    """`slow` is the rank whose kernels take longer. With `seed`, times vary by a few percent."""
    every, source = (
        [Rank(rank if ranks > 1 else None) for rank in range(ranks)],
        random.Random(seed),
    )
    for step in range(steps):
        began, reduces = [each.host for each in every], []
        for each in every:
            loading = 14_000 if fault == "data_loader" else 20
            each.pass_time(
                "enumerate(DataLoader)#_Iter.__next__",
                loading + first_us * (step == 0),
                "user_annotation",
            )
            copied = 1500 if fault == "slow_copies" else 10
            each.launch(
                "aten::copy_",
                "Memcpy HtoD (Pinned -> Device)",
                copied,
                category="gpu_memcpy",
                bytes=2 << 20,
            )
            for layer in range(20):
                varied = source.randint(-20, 20) if seed is not None else 0
                each.launch(
                    "aten::mm",
                    "gemm",
                    gemm_us + varied + 200 * (slow is not None and each.rank == slow),
                )
                if fault == "host_bound":
                    each.pass_time("aten::slow_python", 900)
                if fault == "blocking_sync" and layer % 4 == 0:
                    each.synchronize()
                    each.pass_time("aten::after", 150)
                for _ in range(20 * (fault == "tiny_kernels")):
                    each.launch("aten::add_", "add", 3)
            facts = {
                "Collective name": "allreduce",
                "In msg nelems": 10**6,
                "dtype": "Float",
                "Group size": ranks,
            }
            length = 3000 if fault == "exposed_communication" else 100
            reduces.append(
                each.launch(
                    "c10d::allreduce_", "ncclDevKernel_AllReduce", length, 20, each.free[7], **facts
                )
            )
        end = max(reduce["ts"] + reduce["dur"] for reduce in reduces)
        for each, reduce, start in zip(every, reduces, began, strict=True):
            reduce["dur"], each.free = end - reduce["ts"], {7: end, 20: end}
            each.around(f"ProfilerStep#{step % 4}", "user_annotation", start)
    return every


def save(folder, every, skews=None, **metadata):
    folder.mkdir(exist_ok=True)
    for rank, each in enumerate(every):
        document = each.document(skews[rank] if skews else 0, host_name=f"node{rank}", **metadata)
        (folder / f"worker{rank}.pt.trace.json").write_text(json.dumps(document))
    return folder
