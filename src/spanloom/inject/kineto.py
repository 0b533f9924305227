"""The `torch` item's hook: keep PyTorch's profiler running, in short windows.

A window can be closed only by the thread that opened it, and not while an operator or an
annotation is open: ending one later writes to freed memory. So windows turn over where a step
ends, once the annotations around that have ended too.
"""

import functools
import os
import sys
import threading
import time
from typing import Any

from spanloom.inject import Stop, note_use
from spanloom.inject.patching import Patches
from spanloom.inject.windows import Window
from spanloom.probe import _writer, feed
from spanloom.probe._probe import categorized

_OVERDUE = 2  # window lengths, after which annotations are split, or a module's call will do


def install(spool: str, window_s: float, **options: bool) -> Stop:
    patches = Patches("torch")

    def hook_into(torch: Any) -> None:
        note_use(spool, "torch")
        Profiler(torch, os.path.join(spool, "torch"), window_s, options, patches).turn_over()

    patches.after_import("torch", hook_into)
    return patches.close


class Profiler:
    def __init__(
        self, torch: Any, folder: str, window_s: float, options: dict[str, bool], patches: Patches
    ) -> None:
        self._torch, self._folder, self._window_s, self._options = torch, folder, window_s, options
        self._window: Window | None = None
        self._annotations: list[Any] = []
        self._is_due = self._is_stopped = self._has_cuda = self._is_inherited = False
        self._module_hook: Any = None
        annotation = torch.autograd.profiler.record_function
        self._enter, self._exit = annotation.__enter__, annotation.__exit__
        self._join()
        _writer.current_track()  # makes the ring now, and not within the first step
        self._watch_annotations(annotation, patches)
        self._yield_to_program(torch.autograd.profiler.profile, patches)
        self._watch_loaders(torch.utils.data._utils.fetch, patches)
        # Asking for CUDA any sooner would start its driver before the program has set it up.
        torch.cuda._lazy_call(self._notice_cuda)
        os.register_at_fork(after_in_child=self._after_fork)
        patches.callback(self._stop)
        self._start_clock()

    def _start_clock(self) -> None:
        threading.Thread(target=self._watch_clock, name="spanloom", daemon=True).start()

    def turn_over(self) -> None:
        """Save the window, if there is one, and open the next, if one is wanted."""
        self._is_due = False
        try:
            if self._is_inherited:
                self._adopt()
            for annotation in reversed(self._annotations):
                self._exit(annotation, None, None, None)
            self._close_window()
            if self._is_wanted():
                window = Window(self._torch, self._folder, self._options, self._has_cuda)
                self._window = window
                window.profile.__enter__()
                if self._step_tracks:
                    window.note_step()
        except Exception as error:
            self._is_stopped, self._window = True, None
            if _writer.attached():
                feed.notice("item_failed", f"torch: {feed.describe(error)}")
        finally:
            for annotation in self._annotations:
                self._enter(annotation)

    def _close_window(self) -> None:
        window, self._window = self._window, None
        if window is None:
            return
        with categorized("saving PyTorch's window", b"spanloom"):
            window.stop()
            if attachment := _writer.attached():
                window.save(attachment, self._origin)
                window.remove_marker()

    def _join(self) -> None:
        self._owner, self._origin = threading.get_ident(), os.urandom(8).hex()
        self._step_tracks: list[int] = []
        if attachment := _writer.attached():
            attachment.steps.listeners.append(self._end_step)
            attachment.steps.watch()

    def _is_wanted(self) -> bool:
        return not self._is_stopped and _writer.is_enabled()

    def _age(self) -> float:
        """In window lengths. Without bound if the window is not as it should be."""
        window = self._window
        if (window is not None) != self._is_wanted() or self._is_inherited:
            return float("inf")
        if window and window.has_cuda != self._has_cuda:
            return float("inf")
        return (time.monotonic() - window.began_s) / max(self._window_s, 1e-9) if window else 0

    def _turn_over_if_safe(self) -> None:
        torch = self._torch
        if threading.get_ident() != self._owner or torch._C._current_graph_task_id() != -1:
            return
        self._is_due = (age := self._age()) >= 1
        if self._annotations and (
            age < _OVERDUE or self._annotations[-1].name.startswith("Optimizer.step#")
        ):
            return
        if self._is_due and not (self._has_cuda and torch.cuda.is_current_stream_capturing()):
            self.turn_over()

    def _end_step(self, number: int, start_ns: int, was_recorded: bool) -> None:
        with feed.guarded("torch"):
            if was_recorded and (attachment := _writer.attached()):
                if not self._step_tracks:
                    self._step_tracks.append(
                        attachment.tracks.add(thread="steps", tid="steps", kind="thread")
                    )
                times = start_ns, attachment.steps.began_ns - start_ns
                row = self._step_tracks[0], f"ProfilerStep#{number}", "step", *times, None, "{}"
                feed.send("spans", [row])
            if threading.get_ident() != self._owner and not self._options["threads"]:
                self._tell_once("steps run on another thread; set torch.threads to record those")
            if self._window and not self._is_inherited:
                self._window.note_step()
            self._turn_over_if_safe()

    @functools.cache  # noqa: B019  (there is one profiler)
    def _tell_once(self, message: str) -> None:
        feed.notice("item_incomplete", f"torch: {message}")

    def _notice_cuda(self) -> None:
        self._has_cuda = True
        if threading.get_ident() == self._owner and self._torch._C._current_graph_task_id() == -1:
            self.turn_over()

    def _watch_clock(self) -> None:
        while not self._is_stopped:
            time.sleep(min(0.25, max(self._window_s / 2, 0.01)))
            if self._age() >= 1 and (attachment := _writer.attached()):
                since_s = (time.monotonic_ns() - attachment.steps.began_ns) / 1e9
                if not attachment.steps.current or since_s > _OVERDUE * self._window_s:
                    self._await_module()

    def _await_module(self) -> None:
        """With no step in sight, let the next call of any module turn the window over."""
        # A hook that comes and goes would make compiled code compile again.
        compiled = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        if not (self._module_hook or compiled.get("frames") or self._is_stopped):
            register = self._torch.nn.modules.module.register_module_forward_pre_hook
            self._module_hook = register(self._before_module)

    def _before_module(self, *_: object) -> None:
        if self._torch.compiler.is_compiling() or self._torch.jit.is_tracing():
            return
        if hook := self._module_hook:
            hook.remove()
            self._module_hook = None
            with feed.guarded("torch"):
                if self._torch.utils.data.get_worker_info() is None:
                    self._turn_over_if_safe()

    def _watch_annotations(self, annotation: type, patches: Patches) -> None:
        is_compiling = self._torch.compiler.is_compiling

        # TorchScript compiles this class, and through `wraps` it finds the original source.
        @functools.wraps(self._enter)
        def enter(entered: Any) -> Any:
            result = self._enter(entered)
            if not is_compiling() and threading.get_ident() == self._owner:
                self._annotations.append(entered)
            return result

        @functools.wraps(self._exit)
        def leave(left: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
            result = self._exit(left, exc_type, exc_value, traceback)
            if not is_compiling() and left in self._annotations:
                self._annotations.remove(left)
                if self._is_due:
                    with feed.guarded("torch"):
                        self._turn_over_if_safe()
            return result

        patches.replace(annotation, "__enter__", enter)
        patches.replace(annotation, "__exit__", leave)

    def _yield_to_program(self, profile: Any, patches: Patches) -> None:
        """Only one profiler can run at a time."""
        prepare = profile._prepare_trace

        def prepare_trace(prepared: Any) -> None:
            if not (self._is_stopped or (self._window and self._window.profile is prepared)):
                self._tell_once("the program started PyTorch's profiler itself, so ours stopped")
                self._stop()
            prepare(prepared)

        patches.replace(profile, "_prepare_trace", prepare_trace)

    def _watch_loaders(self, fetchers: Any, patches: Patches) -> None:
        """A worker takes no steps, so its windows would never turn over. It gets a span a batch."""

        def watched(fetch: Any) -> Any:
            @functools.wraps(fetch)
            def fetch_batch(*arguments: Any, **keywords: Any) -> Any:
                if self._torch.utils.data.get_worker_info() is None:
                    return fetch(*arguments, **keywords)
                if not self._is_inherited:
                    self._stop()
                with categorized("DataLoader fetch", b"data_loader"):
                    return fetch(*arguments, **keywords)

            return fetch_batch

        for fetcher in (fetchers._MapDatasetFetcher, fetchers._IterableDatasetFetcher):
            patches.replace(fetcher, "fetch", watched(fetcher.fetch))

    def _after_fork(self) -> None:
        """The child has a copy of the parent's window. It stays off until a module is called."""
        if self._is_stopped:
            return
        is_owner = threading.get_ident() == self._owner
        self._is_stopped = self._has_cuda or not is_owner
        self._is_inherited, self._is_due = True, False
        self._annotations.clear()
        if self._window:
            self._window.leave_to_parent()
            self._torch.autograd._enable_record_function(False)
        if not self._is_stopped:
            self._join()
            self._await_module()

    def _adopt(self) -> None:
        from multiprocessing.util import Finalize

        self._torch.autograd._enable_record_function(True)
        if self._window:
            self._window.stop()
        self._is_inherited, self._window = False, None
        self._start_clock()
        Finalize(None, self._stop, exitpriority=0)  # a forked worker skips `atexit`

    def _stop(self) -> None:
        was_stopped, self._is_stopped = self._is_stopped, True
        if self._module_hook:
            self._module_hook.remove()
        if not (was_stopped or self._is_inherited) and threading.get_ident() == self._owner:
            self.turn_over()
