"""One window of PyTorch's profiler, and the files through which it reaches the backend.

`NAME.open` is locked while the window is open. `NAME.json` is the export, and `NAME.saved` appears
after it and says how to read it.
"""

import fcntl
import itertools
import json
import operator
import os
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from spanloom.probe.attachment import Attachment


class Window:
    def __init__(self, torch: Any, folder: str, options: dict[str, bool], has_cuda: bool) -> None:
        self._torch, self.has_cuda, self.is_open = torch, has_cuda, True
        self._path = os.path.join(folder, f"{os.getpid()}-{time.monotonic_ns():020}")
        config = torch.profiler._ExperimentalConfig
        extras = {"profile_all_threads": True} if options["threads"] else {}
        if hasattr(config, "trace_only") and not options["stacks"]:
            extras["trace_only"] = True  # newer releases can skip making objects that we never read
        self.profile = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device="cuda" if has_cuda else None,
            record_shapes=options["shapes"],
            with_stack=options["stacks"],
            profile_memory=options["memory"],
            experimental_config=config(**extras),
        )
        self._marker = open(self._path + ".open", "xb", buffering=0)  # noqa: SIM115
        fcntl.flock(self._marker, fcntl.LOCK_EX)
        self.began_s = time.monotonic()

    def close(self, attachment: Attachment | None, origin: int) -> None:
        """Save it, unless there is no `attachment`."""
        cuda, autograd = self._torch.cuda, self._torch.autograd
        if not (self.profile.profiling_start_time_ns or autograd._profiler_enabled()):
            # Its start was interrupted, and PyTorch prepares no other until this one has run.
            self.profile._start_trace() if self.profile.entered else self.profile.__enter__()
        # Work that is still on a device would be left out.
        for device in range(cuda.device_count() if self.has_cuda else 0):
            if self._torch._C._cuda_hasPrimaryContext(device):
                cuda.synchronize(device)
        work: Iterator[object] = map(operator.call, [autograd._disable_profiler])
        if attachment:
            self._write_note(attachment, origin)
            last = (
                partial(os.rename, self._path + ".new", self._path + ".saved"),
                partial(os.unlink, self._marker.name),
            )
            saving = map(operator.methodcaller("save", self._path + ".json"), work)
            work = itertools.chain(saving, map(operator.call, last))
        try:
            self.is_open = False
            list(work)  # with no bytecode between them, Ctrl-C cannot come between them either
        finally:
            autograd.profiler._run_on_profiler_stop()
            self._marker.close()

    def _write_note(self, attachment: Attachment, origin: int) -> None:
        attachment.tracks.review()
        track = attachment.tracks.of_thread()
        said = {
            "origin": origin,
            "wall_offset_ns": _wall_offset_ns(),
            "process": attachment.tracks.process(),
            "threads": {} if track is None else {threading.get_native_id(): track},
        }
        with open(self._path + ".new", "w") as file:
            json.dump(said, file)

    def leave_to_parent(self) -> None:
        self._marker.close()


def _wall_offset_ns() -> int:
    """From the tightest of a few readings of the time of day between two of our clock."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
