"""Fine-tune the last block of distilgpt2, with a fault of your choice. See docs/tutorial.md.

It is an ordinary PyTorch program, which never imports spanloom.
"""

import argparse
import ctypes
import os
import time
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, Dataset

MODEL = "distilbert/distilgpt2"
STEPS, BATCH, LENGTH = 12, 2, 16
TEXT = Path(__file__).read_text()  # it learns its own source, so there is no data to fetch


class Passages(Dataset):
    def __init__(self, tokens, fault):
        self.tokens, self.fault = torch.tensor(tokens), fault

    def __len__(self):
        return STEPS * BATCH

    def __getitem__(self, index):
        if self.fault == "loader":
            time.sleep(0.1)  # as from a slow network disk
        if self.fault == "crash" and index == 8 * BATCH:
            decode_damaged_record()
        return self.tokens[index * LENGTH : (index + 1) * LENGTH + 1]


def decode_damaged_record():
    ctypes.string_at(0)  # as a native decoder with a bug would


def upload_metrics(loss):
    time.sleep(0.3)  # as to a slow server


def load_distilgpt2():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL).train().requires_grad_(False)
    model.transformer.h[-1].requires_grad_(True)
    return model, AutoTokenizer.from_pretrained(MODEL).encode(TEXT[:2000])


def make_stand_in():
    model = nn.Sequential(nn.Embedding(256, 32), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 256))
    return model, list(TEXT.encode())


def train_step(model, optimizer, batch):
    output = model(batch[:, :-1])
    logits = getattr(output, "logits", output)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", choices=["loader", "straggler", "crash"])
    parser.add_argument("--workers", type=int, default=0, help="for the DataLoader")
    parser.add_argument("--tiny", action="store_true", help="a random model that needs only torch")
    options = parser.parse_args()

    rank = int(os.environ.get("RANK", 0))
    model, tokens = make_stand_in() if options.tiny else load_distilgpt2()
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    passages = Passages(tokens[rank:], options.fault)
    for batch in DataLoader(passages, BATCH, num_workers=options.workers):
        loss = train_step(model, optimizer, batch)
        if options.fault == "straggler" and rank == 1:
            upload_metrics(loss)
    print(f"rank {rank}: last loss {loss:.2f}")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
