"""One window of PyTorch's profiler, and the files through which it reaches the backend.

`NAME.open` is locked while the window is open, and not empty if its process takes steps.
`NAME.json` is the export, and `NAME.saved` appears after it and says how to read it.
"""

import fcntl
import json
import os
import threading
import time
from typing import Any

from spanloom.probe.attachment import Attachment


class Window:
    def __init__(self, torch: Any, folder: str, options: dict[str, bool], has_cuda: bool) -> None:
        self._torch, self.has_cuda = torch, has_cuda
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
        self._has_step = False
        self.began_s = time.monotonic()

    def note_step(self) -> None:
        if not self._has_step:
            self._has_step = True
            self._marker.truncate(1)

    def stop(self) -> None:
        """Work that is still on a device would be left out, so wait for each that is in use."""
        cuda, self.profile.use_device = self._torch.cuda, None
        try:
            for device in range(cuda.device_count() if self.has_cuda else 0):
                if self._torch._C._cuda_hasPrimaryContext(device):
                    cuda.synchronize(device)
        finally:
            self.profile.__exit__(None, None, None)

    def save(self, attachment: Attachment, origin: str) -> None:
        self.profile.export_chrome_trace(self._path + ".json")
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
        os.rename(self._path + ".new", self._path + ".saved")
        with self._marker:
            os.unlink(self._marker.name)

    def leave_to_parent(self) -> None:
        self._marker.close()


def _wall_offset_ns() -> int:
    """From the tightest of a few readings of the time of day between two of our clock."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
