"""The changes to PyTorch that let its profiler run unasked."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from spanloom.inject.patching import Patches
from spanloom.probe._probe import categorized

_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "recv", "reduce", "scatter", "send")
_PROFILER_STARTS = {"_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"}


class Annotations:
    """Knows each thread's open `record_function` blocks."""

    def __init__(self, torch: Any, patches: Patches, after_exit: Callable[[], None]) -> None:
        annotation, is_compiling = (
            torch.autograd.profiler.record_function,
            torch.compiler.is_compiling,
        )
        self._enter, self._exit = annotation.__enter__, annotation.__exit__
        self._thread = threading.local()

        # TorchScript compiles this class, and through `wraps` it finds the original source.
        @functools.wraps(self._enter)
        def enter(entered: Any) -> Any:
            result = self._enter(entered)
            if not is_compiling():
                self.open.append(entered)
            return result

        @functools.wraps(self._exit)
        def leave(left: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
            result = self._exit(left, exc_type, exc_value, traceback)
            if not is_compiling() and left in self.open:
                self.open.remove(left)
                after_exit()
            return result

        patches.replace(annotation, "__enter__", enter)
        patches.replace(annotation, "__exit__", leave)

    @property
    def open(self) -> list[Any]:
        found: list[Any] = vars(self._thread).setdefault("open", [])
        return found

    @contextmanager
    def interrupted(self) -> Iterator[None]:
        """End the calling thread's, and begin them again afterwards."""
        for annotation in reversed(self.open):
            self._exit(annotation, None, None, None)
        try:
            yield
        finally:
            for annotation in self.open:
                self._enter(annotation)


class Collectives:
    """Knows the collectives that end on another thread. NCCL's records end as they are queued."""

    def __init__(self, torch: Any, patches: Patches) -> None:
        self._distributed = torch.distributed
        self._started: weakref.WeakSet[Any] = weakref.WeakSet()
        group = getattr(torch.distributed, "ProcessGroup", None)
        for name in dir(group) if torch.distributed.is_available() else ():
            if name.strip("_").startswith(_COLLECTIVES) and not name.startswith("__"):
                patches.replace(group, name, self._watched(getattr(group, name)))

    def are_in_use(self) -> bool:
        return bool(self._distributed.is_available() and self._distributed.is_initialized())

    def are_in_flight(self) -> bool:
        return not all(work.is_completed() for work in list(self._started))

    def _watched(self, start: Any) -> Any:
        @functools.wraps(start)
        def start_and_note(group: Any, *arguments: Any, **keywords: Any) -> Any:
            work = start(group, *arguments, **keywords)
            with suppress(Exception):  # a group of another kind
                if isinstance(work, self._distributed.Work) and group.name() in ("gloo", "mpi"):
                    self._started.add(work)
            return work

        return start_and_note


class FirstCall:
    """Tells of the next call of any module, and then leaves no mark, as a global hook would."""

    def __init__(self, torch: Any, tell: Callable[[], None]) -> None:
        self._module, self._call = torch.nn.Module, torch.nn.Module.__call__
        is_compiling, call = torch.compiler.is_compiling, self._call

        def tell_and_call(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if not is_compiling():
                self.disarm()
                tell()
            return call(module, *arguments, **keywords)

        self._wrapper = tell_and_call

    def arm(self) -> None:
        if self._module.__call__ is self._call:
            self._module.__call__ = self._wrapper

    def disarm(self) -> None:
        if self._module.__call__ is self._wrapper:
            self._module.__call__ = self._call


def watch_profilers(torch: Any, patches: Patches, before_start: Callable[[], None]) -> None:
    def watched(start: Any) -> Any:
        def tell_and_start(*arguments: Any, **keywords: Any) -> Any:
            before_start()
            return start(*arguments, **keywords)

        return tell_and_start

    for module in (torch.autograd.profiler, import_module("torch.autograd.profiler_legacy")):
        for name in vars(module).keys() & _PROFILER_STARTS:
            patches.replace(module, name, watched(getattr(module, name)))


def watch_loaders(torch: Any, patches: Patches, in_worker: Callable[[], None]) -> None:
    """Give each batch that a DataLoader's worker makes a span, in place of its many operators."""

    def watched(fetch: Any) -> Any:
        @functools.wraps(fetch)
        def fetch_batch(*arguments: Any, **keywords: Any) -> Any:
            if torch.utils.data.get_worker_info() is None:
                return fetch(*arguments, **keywords)
            in_worker()
            with categorized("DataLoader fetch", b"data_loader"):
                return fetch(*arguments, **keywords)

        return fetch_batch

    fetchers = torch.utils.data._utils.fetch
    for fetcher in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):
        patches.replace(fetcher, "fetch", watched(fetcher.fetch))
