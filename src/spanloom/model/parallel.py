"""Several pieces of work at once, on this machine."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from spanloom.model import limits, progress

Item = TypeVar("Item")
Result = TypeVar("Result")


def ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, worked out on every thread, with only that many held."""
    threads = limits.thread_count()
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, "spanloom-ahead") as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def in_parallel(label: str, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Each piece of work has threads of its own, so a few at a time fill the cores."""
    if len(items) == 1:
        with progress.task(label):
            return [work(items[0])]

    def quietly(item: Item) -> Result:
        progress.display.set(progress.unseen)
        return work(item)

    pool = ThreadPoolExecutor(max(2, limits.core_count() // 4), "spanloom-source")
    try:
        with progress.task(label, len(items)) as advance:
            results = []
            for future in [pool.submit(copy_context().run, quietly, item) for item in items]:
                results.append(future.result())
                advance(1)
            return results
    finally:
        pool.shutdown(cancel_futures=True)
