"""Train a small transformer, on a GPU if there is one: `workload.py STEPS [OUT.json]`.

With OUT, it runs under PyTorch's profiler and exports to that. It prints the loop's seconds.
"""

import argparse
import contextlib
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("steps", type=int)
parser.add_argument("out", nargs="?")
parser.add_argument("--shapes", action="store_true")
options = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).to(device)
optimizer = torch.optim.Adam(model.parameters())
began = time.perf_counter()
profiler = torch.profiler.profile(record_shapes=options.shapes) if options.out else None
with profiler or contextlib.nullcontext():
    for _ in range(options.steps):
        with torch.profiler.record_function("step"):
            optimizer.zero_grad()
            model(torch.randn(4, 16, 32).to(device)).square().mean().backward()
            optimizer.step()
if profiler:
    profiler.export_chrome_trace(options.out)
print(time.perf_counter() - began)
