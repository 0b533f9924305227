"""The `torch` item's hook: keep PyTorch's profiler running, in short windows.

A window can be closed only by the thread that opened it, and not while an operator or an
annotation is open: ending one later writes to freed memory. So windows turn over where a step
ends, once the annotations around that have ended too.
"""

import math
import os
import sys
import threading
import time
from typing import Any

from spanloom.inject import Stop, note_use, torch_patches
from spanloom.inject.patching import Patches
from spanloom.inject.windows import Window
from spanloom.probe import _writer, feed
from spanloom.probe._probe import categorized

_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_OVERDUE = 2  # window lengths, after which annotations are split, or a module's call will do


def install(spool: str, window_s: float, **options: bool) -> Stop:
    patches = Patches("torch")

    def hook_into(torch: Any) -> None:
        note_use(spool, "torch")
        Profiler(torch, os.path.join(spool, "torch"), window_s, options).begin(patches)

    patches.after_import("torch", hook_into)
    return patches.close


class Profiler:
    def __init__(self, torch: Any, folder: str, window_s: float, options: dict[str, bool]) -> None:
        self._torch, self._folder, self._options = torch, folder, options
        self._window_s = max(window_s, 1e-9)
        self._window: Window | None = None
        self._module_hook: Any = None
        self._told: set[str] = set()
        self._is_due = self._is_stopped = self._is_inherited = False
        self._has_begun = self._has_cuda = False
        is_for_gpus = torch.version.cuda or torch.version.hip
        self._has_driver = bool(is_for_gpus and any(map(os.path.exists, _DRIVERS)))

    def begin(self, patches: Patches) -> None:
        torch = self._torch
        self._annotations = torch_patches.Annotations(torch, patches, self._after_annotation)
        torch_patches.watch_profilers(torch, patches, self._before_profiler)
        # A worker takes no steps, so its windows would never turn over.
        torch_patches.watch_loaders(torch, patches, self._stop)
        os.register_at_fork(after_in_child=self._after_fork)
        patches.callback(self._stop)
        self._join()
        _writer.current_track()  # makes the ring now, and not within the first step
        torch.cuda._lazy_call(self._notice_cuda)
        # Kineto starts a GPU's driver, which fixes the visible devices and breaks forking. So
        # beside a GPU it waits until the program uses that, calls a module or ends a step.
        if self._has_driver and not self._has_cuda:
            self._await_module()
        elif not self._window:
            self._turn_over()
        self._start_clock()

    def _join(self) -> None:
        self._owner, self._origin = threading.get_ident(), os.urandom(8).hex()
        self._step_track: int | None = None
        if attachment := _writer.attached():
            attachment.steps.listeners.append(self._end_step)
            attachment.steps.watch()

    def _turn_over(self) -> None:
        """Save the window, if there is one, and open the next, if one is wanted."""
        self._is_due = False
        self._remove_module_hook()
        try:
            with self._annotations.interrupted():
                if self._is_inherited:
                    self._adopt()
                self._close_window()
                if self._is_wanted():
                    self._open_window()
        except Exception as error:
            self._is_stopped, self._window = True, None
            feed.notice("item_failed", f"torch: {feed.describe(error)}")

    def _open_window(self) -> None:
        self._has_begun = True
        self._window = Window(self._torch, self._folder, self._options, self._has_cuda)
        self._window.profile.__enter__()
        if self._step_track is not None:
            self._window.note_step()

    def _close_window(self) -> None:
        window, self._window = self._window, None
        if window:
            with categorized("saving PyTorch's window", b"spanloom"):
                window.stop()
                if attachment := _writer.attached():
                    window.save(attachment, self._origin)

    def _is_wanted(self) -> bool:
        return not self._is_stopped and _writer.is_enabled()

    def _is_in_charge(self) -> bool:
        """Whether this is the window's thread, outside any backward pass."""
        if self._is_stopped or threading.get_ident() != self._owner:
            return False
        return bool(self._torch._C._current_graph_task_id() == -1)

    def _age(self) -> float:
        """In window lengths. Without bound if the window is not as it should be."""
        window = self._window
        if (window is not None) != self._is_wanted() or self._is_inherited:
            return math.inf
        if window and window.has_cuda != self._has_cuda:
            return math.inf
        return (time.monotonic() - window.began_s) / self._window_s if window else 0

    def _turn_over_if_due(self, *, after_step: bool) -> None:
        if not self._is_in_charge() or (age := self._age()) < 1:
            return
        around = self._annotations.open
        if around and (age < _OVERDUE or around[-1].name.startswith("Optimizer.step#")):
            self._is_due = after_step
        elif not (self._has_cuda and self._torch.cuda.is_current_stream_capturing()):
            self._turn_over()
            if after_step and (attachment := _writer.attached()):
                attachment.steps.began_ns = time.monotonic_ns()  # our time is no step's

    def _end_step(self, number: int, start_ns: int, was_recorded: bool) -> None:
        with feed.guarded("torch"):
            if was_recorded and (attachment := _writer.attached()):
                if self._step_track is None:
                    self._step_track = attachment.tracks.add(
                        thread="steps", tid="steps", kind="thread"
                    )
                times = start_ns, attachment.steps.began_ns - start_ns
                row = self._step_track, f"ProfilerStep#{number}", "step", *times, None, "{}"
                feed.send("spans", [row])
            if self._is_inherited and self._is_stopped:
                self._tell("a forked process cannot take over the profiler; use spawn")
            elif threading.get_ident() != self._owner and not self._options["threads"]:
                self._tell("steps run on another thread; set torch.threads to record those")
            if self._window and not self._is_inherited:
                self._window.note_step()
            self._turn_over_if_due(after_step=True)

    def _after_annotation(self) -> None:
        if self._is_due:
            with feed.guarded("torch"):
                self._turn_over_if_due(after_step=True)

    def _before_module(self, *_: object) -> None:
        torch = self._torch
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return
        self._remove_module_hook()
        if torch.utils.data.get_worker_info() is None:
            with feed.guarded("torch"):
                if threading.get_ident() != self._owner and not self._options["threads"]:
                    self._tell("modules run on another thread; set torch.threads to record those")
                self._turn_over_if_due(after_step=False)

    def _before_profiler(self, profile: Any) -> None:
        """Only one can run at a time."""
        if not (self._is_stopped or (self._window and self._window.profile is profile)):
            self._tell("the program started PyTorch's profiler itself, so ours stopped")
            self._stop()

    def _notice_cuda(self) -> None:
        self._has_cuda = True
        if self._is_in_charge():
            self._turn_over()

    def _start_clock(self) -> None:
        threading.Thread(target=self._watch_clock, name="spanloom", daemon=True).start()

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

    def _remove_module_hook(self) -> None:
        hook, self._module_hook = self._module_hook, None
        if hook:
            hook.remove()

    def _after_fork(self) -> None:
        """The child has a copy of the parent's window. It stays off until a module is called."""
        if self._is_stopped:
            return
        is_owner = threading.get_ident() == self._owner
        self._is_stopped = (self._has_driver and self._has_begun) or not is_owner
        self._is_inherited, self._is_due = True, False
        if self._window:
            self._window.leave_to_parent()
            self._torch.autograd._enable_record_function(False)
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
        is_ours_to_close = self._is_in_charge() and not self._is_inherited
        self._is_stopped = True
        self._remove_module_hook()
        if is_ours_to_close:
            self._turn_over()

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            feed.notice("item_incomplete", f"torch: {message}")
