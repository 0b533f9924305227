"""The changes to PyTorch that let its profiler run unasked."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from spanloom.inject.patching import Patches
from spanloom.probe._probe import categorized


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


def watch_profilers(torch: Any, patches: Patches, before_start: Callable[[Any], None]) -> None:
    prepare = torch.autograd.profiler.profile._prepare_trace

    def prepare_trace(profile: Any) -> None:
        before_start(profile)
        prepare(profile)

    patches.replace(torch.autograd.profiler.profile, "_prepare_trace", prepare_trace)


def watch_loaders(torch: Any, patches: Patches, in_worker: Callable[[], None]) -> None:
    """Give each batch that a DataLoader's worker makes a span."""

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
