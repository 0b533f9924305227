"""The `torch` item's hook: keep PyTorch's profiler running, in short windows.

A window can be closed only by the thread that opened it, and not while an operator, an annotation
or a collective is open: ending one later writes to freed memory. So windows turn over where a step
ends, once the annotations around that have ended too, or else at a moment when nothing is open.
"""

import math
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from spanloom.inject import OUR_CODE, Stop, _moments, note_use, torch_patches
from spanloom.inject.patching import Patches
from spanloom.inject.windows import Window
from spanloom.probe import _writer, feed
from spanloom.probe._probe import categorized

_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_OVERDUE = 2  # window lengths, after which annotations are split, and no step is waited for
_NATIVE, _CORE = b"libtorch", b"libtorch_cpu"
# Within these parts of PyTorch, Python code may hold a record, a lock or a capture open.
_TRACING = ("_dynamo", "_inductor", "_functorch", "_export", "export", "fx", "jit", "onnx")
_DELICATE = ("autograd/profiler", "profiler", "cuda", "distributed", "optim")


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
        self._told: set[str] = set()
        self._is_due = self._is_stopped = self._is_inherited = self._is_turning = False
        self._has_begun = self._has_cuda = False
        home = os.path.dirname(torch.__file__)
        self._tracing = (*(f"{home}/{part}/" for part in _TRACING), f"{home}/autograd/function.py")
        self._delicate = (*self._tracing, *(f"{home}/{part}" for part in _DELICATE), OUR_CODE)
        has_gpus = (torch.version.cuda or torch.version.hip) and os.getenv(
            "CUDA_VISIBLE_DEVICES"
        ) != ""
        self._has_driver = bool(has_gpus and any(map(os.path.exists, _DRIVERS)))

    def begin(self, patches: Patches) -> None:
        torch = self._torch
        if torch.autograd._profiler_enabled():
            self._tell("the program runs a profiler of PyTorch's itself")
            return
        self._annotations = torch_patches.Annotations(torch, patches, self._after_annotation)
        self._collectives = torch_patches.Collectives(torch, patches)
        self._first_call = torch_patches.FirstCall(torch, self._before_first_module)
        torch_patches.watch_profilers(torch, patches, self._before_profiler)
        torch_patches.watch_loaders(torch, patches, self._stop)
        os.register_at_fork(after_in_child=self._after_fork)
        patches.callback(self._stop)
        self._join()
        _writer.current_track()  # makes the ring now, and not within the first step
        torch.cuda._lazy_call(self._notice_cuda)
        # Kineto starts a GPU's driver, which fixes the visible devices and breaks forking. So
        # beside a GPU it waits until the program uses that, calls a module or ends a step.
        if self._has_driver and not self._has_cuda:
            self._first_call.arm()
        elif not self._window:
            self._turn_over()

    def _join(self) -> None:
        self._owner, self._origin = threading.get_ident(), 0
        self._step_track: int | None = None
        self._clock: threading.Thread | None = None
        if attachment := _writer.attached():
            self._origin = attachment.control.add("next_origin")
            attachment.steps.listeners.append(self._end_step)
            attachment.steps.watch()

    def _turn_over(self) -> None:
        """Save the window, if there is one, and open the next, if one is wanted."""
        self._is_due, self._is_turning = False, True
        self._first_call.disarm()
        try:
            with self._annotations.interrupted():
                if self._is_inherited:
                    self._adopt()
                self._close_window()
                if self._is_wanted():
                    self._open_window()
            self._start_clock()
        except Exception as error:
            if feed.is_from_signal_handler(error):
                raise
            if self._window and self._torch.autograd._profiler_enabled():  # or it would grow
                with suppress(Exception):
                    self._window.close(None, 0)
            self._is_stopped, self._window = True, None
            feed.notice("item_failed", f"torch: {feed.describe(error)}")
        finally:
            self._is_turning = False

    def _open_window(self) -> None:
        self._has_begun = True
        self._window = Window(self._torch, self._folder, self._options, self._has_cuda)
        self._window.profile.__enter__()

    def _close_window(self) -> None:
        if window := self._window:
            try:
                with categorized("saving PyTorch's window", b"spanloom"):
                    window.close(_writer.attached(), self._origin)
            finally:
                self._window = window if window.is_open else None

    def _is_wanted(self) -> bool:
        return not self._is_stopped and _writer.is_enabled()

    def _is_in_charge(self, native: bytes = _NATIVE) -> bool:
        """Whether this is the window's thread, outside any operator."""
        if self._is_stopped or self._is_turning or threading.get_ident() != self._owner:
            return False
        return not (_moments.is_under(native) or _moments.is_within(sys._getframe(), self._tracing))

    def _age(self) -> float:
        """In window lengths. Without bound if the window is not as it should be."""
        window = self._window
        if (window is not None) != self._is_wanted() or self._is_inherited:
            return math.inf
        if window and window.has_cuda != self._has_cuda:
            return math.inf
        return (time.monotonic() - window.began_s) / self._window_s if window else 0

    def _turn_over_if_due(self, *, after_step: bool) -> None:
        if (age := self._age()) < 1 or not self._is_in_charge():
            return
        around = self._annotations.open
        if around and (age < _OVERDUE or around[-1].name.startswith("Optimizer.step#")):
            self._is_due = self._is_due or after_step
        elif self._window and not self._is_inherited and self._collectives.are_in_flight():
            self._tell("a window ran long, since a collective was in flight at a step's end")
        elif not (self._has_cuda and self._torch.cuda.is_current_stream_capturing()):
            self._turn_over()
            if after_step and (attachment := _writer.attached()):
                attachment.steps.began_ns = time.monotonic_ns()  # our time is no step's

    def _end_step(self, number: int, start_ns: int, was_recorded: bool) -> None:
        with feed.guarded("torch"):
            if was_recorded and (attachment := _writer.attached()):
                if self._step_track is None:
                    names = {"thread": "steps", "tid": "steps", "kind": "thread"}
                    self._step_track = attachment.tracks.add(**names)
                times = start_ns, attachment.steps.began_ns - start_ns
                row = self._step_track, f"ProfilerStep#{number}", "step", *times, None, "{}"
                feed.send("spans", [row])
            if self._is_inherited and self._is_stopped:
                self._tell("a forked process cannot take over the profiler; use spawn")
            elif threading.get_ident() != self._owner and not self._options["threads"]:
                self._tell("steps run on another thread; set torch.threads to record those")
            self._turn_over_if_due(after_step=True)

    def _after_annotation(self) -> None:
        if self._is_due:
            with feed.guarded("torch"):
                self._turn_over_if_due(after_step=True)

    def _before_first_module(self) -> None:
        if self._torch.utils.data.get_worker_info() is None:
            self._between_steps()

    def _between_steps(self) -> None:
        with feed.guarded("torch"):
            self._turn_over_if_due(after_step=False)

    def _before_profiler(self) -> None:
        """Only one can run at a time."""
        if not (self._is_stopped or self._is_turning):
            self._tell("the program started PyTorch's profiler itself, so ours stopped")
            self._stop()

    def _notice_cuda(self) -> None:
        self._has_cuda = True
        self._first_call.disarm()
        self._start_clock()
        # The Python bindings start CUDA before they dispatch, so only the core counts here.
        if self._is_in_charge(_CORE):
            self._turn_over()

    def _start_clock(self) -> None:
        if not (self._clock or self._is_stopped) and self._owner == threading.main_thread().ident:
            self._clock = threading.Thread(target=self._watch_clock, name="spanloom", daemon=True)
            self._clock.start()

    def _watch_clock(self) -> None:
        """With no step in sight, have the main thread turn the window over wherever it can."""
        longest_s = pause_s = min(0.25, max(self._window_s / 2, 0.01))
        while not self._is_stopped and (attachment := _writer.attached()):
            time.sleep(pause_s)
            since_s = (time.monotonic_ns() - attachment.steps.began_ns) / 1e9
            has_steps = attachment.steps.current and since_s < _OVERDUE * self._window_s
            # Waiting for a device in the midst of its ranks' exchanges could deadlock them.
            if self._age() < 1 or has_steps or (self._window and self._collectives.are_in_use()):
                pause_s = longest_s
            else:
                _moments.offer(self._between_steps, _NATIVE, self._delicate)
                pause_s = longest_s / 8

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
        if not self._is_stopped:
            self._first_call.arm()

    def _adopt(self) -> None:
        from multiprocessing.util import Finalize

        self._torch.autograd._enable_record_function(True)
        if self._window:
            self._window.close(None, 0)
        self._is_inherited, self._window = False, None
        Finalize(None, self._stop, exitpriority=0)  # a forked worker skips `atexit`

    def _stop(self) -> None:
        is_ours_to_close = not self._is_inherited and self._is_in_charge()
        self._is_stopped = True
        self._first_call.disarm()
        if is_ours_to_close:
            self._turn_over()

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            feed.notice("item_incomplete", f"torch: {message}")
