"""Record the default input: `workload.py OUT.json STEPS` trains a small transformer."""

import sys

import torch

if __name__ == "__main__":
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.Adam(model.parameters())
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(int(sys.argv[2])):
            with torch.profiler.record_function("step"):
                optimizer.zero_grad()
                model(torch.randn(4, 16, 32)).square().mean().backward()
                optimizer.step()
    profile.export_chrome_trace(sys.argv[1])
