"""A small real workload: threads make and compress batches, and the main thread checks them."""

import hashlib
import json
import queue
import random
import threading
import zlib

import spanloom

LOADERS, BATCHES = 2, 20


@spanloom.span("make batch")
def make_batch(source):
    with spanloom.span("generate"):
        rows = [[source.random() for _ in range(16)] for _ in range(500)]
    with spanloom.span("serialize"):
        text = json.dumps(rows).encode()
    with spanloom.span("compress", size=len(text)):
        return zlib.compress(text)


def load(batches, seed):
    source = random.Random(seed)
    for _ in range(BATCHES):
        batches.put(make_batch(source))


def main():
    batches = queue.Queue(maxsize=4)
    for number in range(LOADERS):
        threading.Thread(target=load, args=(batches, number), name=f"loader {number}").start()
    for step in range(LOADERS * BATCHES):
        with spanloom.span("step", step=step):
            spanloom.counter("queued batches", batches.qsize())
            with spanloom.span("wait for data"):
                packed = batches.get()
            with spanloom.span("decode"):
                rows = json.loads(zlib.decompress(packed))
            with spanloom.span("digest"):
                hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()
        if step % 10 == 9:
            spanloom.mark("checkpoint", step=step)


if __name__ == "__main__":
    main()
