"""The `opencl` item's hook: time a PyOpenCL program's commands by their events."""

import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from spanloom.inject import Stop, note_use
from spanloom.inject._classes import heed_init
from spanloom.inject.commands import Command, Commands
from spanloom.inject.patching import Patches
from spanloom.probe import _writer, feed
from spanloom.probe._probe import categorized

_POLL_S = 0.05
_NOT_WORK = ("marker", "barrier", "wait_for_events", "capabilities")
# Those after the queue, as far as they are used here.
_PARAMETERS = {
    "nd_range_kernel": ("kernel", "global_work_size", "local_work_size"),
    "read_buffer": ("mem", "hostbuf"),
    "write_buffer": ("mem", "hostbuf"),
    "copy_buffer": ("src", "dst", "byte_count"),
    "fill_buffer": ("mem", "pattern", "offset", "size"),
}


def install(spool: str) -> Stop:
    patches = Patches("opencl")

    def hook_into(core: Any) -> None:
        note_use(spool, "opencl")
        _Hooks(core, patches)

    # The package takes its functions from this module, so most are ours before anyone has them.
    patches.after_import("pyopencl._cl", hook_into)
    return patches.close


def _described(action: str, given: dict[str, Any], result: Any) -> tuple[str, dict[str, object]]:
    """A command's name and arguments."""
    if action == "nd_range_kernel":
        sizes = {f"{scope}_size": given.get(f"{scope}_work_size") for scope in ("global", "local")}
        listed = {key: list(map(int, size)) for key, size in sizes.items() if size is not None}
        return given["kernel"].function_name, dict(listed)
    size = None
    if action in ("read_buffer", "write_buffer"):
        size = getattr(given["hostbuf"], "nbytes", None) or memoryview(given["hostbuf"]).nbytes
    elif action == "copy_buffer" and (size := given.get("byte_count", -1)) < 0:
        size = min(given["src"].size, given["dst"].size)
    elif action == "fill_buffer":
        size = given["size"]
    elif action == "map_buffer":
        size = result[0].nbytes
    return action.replace("_", " "), {} if size is None else {"bytes": int(size)}


class _Hooks:
    def __init__(self, core: Any, patches: Patches) -> None:
        self._core, self._patches = core, patches
        self._correlations = itertools.count(1)
        self._restart()
        os.register_at_fork(after_in_child=self._restart)
        for name in dir(core):
            if "enqueue_" in name and not any(word in name for word in _NOT_WORK):
                self._replace_function(name, self._launching(name, getattr(core, name)))
        waiting = self._waiting("clWaitForEvents", core.wait_for_events)
        self._replace_function("wait_for_events", waiting)
        queue = core.CommandQueue
        patches.replace(queue, "finish", self._waiting("clFinish", queue.finish))
        patches.replace(core.Event, "wait", self._waiting("clWaitForEvents", core.Event.wait))
        patches.replace(queue, "__init__", self._profiled(queue.__init__))
        heed_init(queue)
        patches.callback(self._stop)

    def _restart(self) -> None:
        self._commands = Commands(self._core)
        self._poller: threading.Thread | None = None
        self._is_stopped = threading.Event()

    def _replace_function(self, name: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(self._core, name)
        for module in (self._core, sys.modules["pyopencl"]):
            if vars(module).get(name) is original:
                self._patches.replace(module, name, wrapper)

    def _profiled(self, create: Callable[..., None]) -> Callable[..., None]:
        kinds = self._core

        @functools.wraps(create)
        def create_queue(queue: Any, context: Any, device: Any = None, properties: Any = 0) -> None:
            flag = kinds.command_queue_properties.PROFILING_ENABLE
            if isinstance(properties, list | tuple):  # keys and values
                listed = dict(zip(properties[::2], properties[1::2], strict=False))
                key = kinds.queue_properties.PROPERTIES
                properties = [
                    *itertools.chain(*(listed | {key: listed.get(key, 0) | flag}).items())
                ]
            else:
                properties = (properties or 0) | flag
            create(queue, context, device, properties)

        return create_queue

    def _launching(self, function: str, enqueue: Callable[..., Any]) -> Callable[..., Any]:
        action = function.partition("enqueue_")[2]
        call = "clEnqueue" + action.title().replace("_", "").replace("Nd", "ND").replace(
            "Svm", "SVM"
        )

        @functools.wraps(enqueue)
        def launch(*arguments: Any, **keywords: Any) -> Any:
            if not _writer.is_enabled():
                return enqueue(*arguments, **keywords)
            correlation = os.getpid() << 32 | next(self._correlations)
            with categorized(call, b"opencl_runtime", correlation):
                before_ns = time.monotonic_ns()
                result = enqueue(*arguments, **keywords)
                after_ns = time.monotonic_ns()
            with feed.guarded("opencl"):
                command = Command(action, correlation, before_ns, after_ns)
                self._add(command, arguments, keywords, result)
            return result

        return launch

    def _add(self, command: Command, arguments: Any, keywords: dict[str, Any], result: Any) -> None:
        core, returned = self._core, result if isinstance(result, tuple) else (result,)
        event = next((each for each in returned if isinstance(each, core.Event)), None)
        queues = (
            each for each in (*arguments, *keywords.values()) if isinstance(each, core.CommandQueue)
        )
        if event is None or (queue := next(queues, None)) is None:
            return
        named = dict(zip(_PARAMETERS.get(command.action, ()), arguments[1:], strict=False))
        self._commands.add(
            command, queue, event, *_described(command.action, named | keywords, result)
        )
        if self._poller is None:
            self._poller = threading.Thread(target=self._poll, name="spanloom", daemon=True)
            self._poller.start()

    def _waiting(self, call: str, wait: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(wait)
        def wait_and_collect(*arguments: Any, **keywords: Any) -> Any:
            with categorized(call, b"opencl_runtime"):
                result = wait(*arguments, **keywords)
            self._collect()
            return result

        return wait_and_collect

    def _collect(self) -> None:
        with feed.guarded("opencl"):
            self._commands.collect()

    def _poll(self) -> None:
        while not self._is_stopped.wait(_POLL_S):
            self._collect()

    def _stop(self) -> None:
        self._is_stopped.set()
        if self._poller:
            self._poller.join()
        self._collect()
        if count := self._commands.pending_count():
            feed.notice("item_incomplete", "opencl: commands had not finished at the end", count)
