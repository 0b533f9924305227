"""OpenCL commands in flight, and their device's times on the host's clock."""

import json
import threading
import time
from collections import deque
from typing import Any, NamedTuple

from spanloom.probe import _writer, feed

_MOST_DRIFT = 5e-4  # NTP slews a clock by no more


class Command(NamedTuple):
    action: str
    correlation: int
    before_ns: int  # the host's clock, on either side of its enqueueing
    after_ns: int


class DeviceClock:
    """A command was queued after the host's reading before it, which bounds the clocks' offset.

    The highest such bound is used, lowered by what the clocks may have drifted since. So a
    command never starts before its launch, and is early by about the quickest recent launch.
    """

    def __init__(self) -> None:
        self._offset_ns: int | None = None
        self._at_ns = 0

    def offset_ns(self, command: Command, queued_ns: int) -> int:
        offset_ns = command.before_ns - queued_ns
        if self._offset_ns is not None:
            drift_ns = int(abs(command.before_ns - self._at_ns) * _MOST_DRIFT)
            earlier_ns = min(self._offset_ns - drift_ns, command.after_ns - queued_ns)
            offset_ns = max(offset_ns, earlier_ns)
        self._offset_ns, self._at_ns = offset_ns, command.before_ns
        return offset_ns


class _Pending(NamedTuple):
    command: Command
    event: Any
    launch_track: int | None
    name: str
    args: str


class _Queue:
    def __init__(self, track: int, clock: DeviceClock) -> None:
        self.track, self.clock, self.is_in_order = track, clock, True
        self.pending: deque[_Pending] = deque()
        self.last_end = 0, 0  # on the device's clock, and as it was stored


class Commands:
    def __init__(self, core: Any) -> None:
        self._core = core
        self._clocks: dict[int, DeviceClock] = {}
        self._queues: dict[tuple[int, int], _Queue] = {}
        self._busy: set[_Queue] = set()
        self._lock = threading.RLock()

    def add(self, command: Command, queue: Any, event: Any, name: str, args: object) -> None:
        core, info = self._core, self._core.event_info
        # An event of our own, because the program's may hold its buffer, and wait when dropped.
        held = core.Event.from_int_ptr(event.int_ptr, retain=True)
        pending = _Pending(command, held, _writer.current_track(), name, json.dumps(args))
        with self._lock:
            if found := self._find(queue):
                found.pending.append(pending)
                self._busy.add(found)
        if len(self._busy) == 1 and held.get_info(info.COMMAND_EXECUTION_STATUS) == 0:
            self.collect()  # it blocked

    def collect(self) -> None:
        """Send the commands that have finished."""
        status_of = self._core.event_info.COMMAND_EXECUTION_STATUS

        def is_running(pending: _Pending) -> bool:
            return bool(pending.event.get_info(status_of) > 0)

        spans: list[object] = []
        flow_ends: list[object] = []
        with self._lock:
            for queue in list(self._busy):
                if not queue.is_in_order:  # bring those that have finished to the front
                    queue.pending = deque(sorted(queue.pending, key=is_running))
                while queue.pending and not is_running(queue.pending[0]):
                    self._finish(queue, queue.pending.popleft(), spans, flow_ends)
                if not queue.pending:
                    self._busy.discard(queue)
            feed.send("spans", spans)
            feed.send("flow_ends", flow_ends)

    def pending_count(self) -> int:
        return sum(len(queue.pending) for queue in self._busy)

    def _find(self, queue: Any) -> _Queue | None:
        device = queue.get_info(self._core.command_queue_info.DEVICE)
        if (key := (device.int_ptr, queue.int_ptr)) not in self._queues:
            if not (attachment := _writer.attached()):
                return None
            name = f"queue {len(self._queues)}"
            track = attachment.tracks.add(kind="device", thread=name, tid=name, labels=device.name)
            self._queues[key] = _Queue(track, self._clocks.setdefault(key[0], DeviceClock()))
        properties = queue.get_info(self._core.command_queue_info.PROPERTIES)
        if properties & self._core.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            self._queues[key].is_in_order = False
        return self._queues[key]

    def _finish(
        self, queue: _Queue, pending: _Pending, spans: list[object], flow_ends: list[object]
    ) -> None:
        command, info = pending.command, self._core.profiling_info
        try:
            stamps = (info.QUEUED, info.START, info.END)
            queued_ns, start_ns, end_ns = map(pending.event.get_profiling_info, stamps)
        except self._core.Error:
            cause = "opencl: commands failed, or their queue was made before the recording"
            feed.notice("item_incomplete", cause)
            return
        offset_ns = queue.clock.offset_ns(command, queued_ns)
        if start_ns >= queue.last_end[0]:  # a new offset must not make neighbours overlap
            offset_ns = max(offset_ns, queue.last_end[1] - start_ns)
        # Over a long command the clocks may drift further than that, but it has ended by now.
        stop_ns = min(end_ns + offset_ns, time.monotonic_ns())
        begin_ns = min(start_ns + offset_ns, stop_ns)
        queue.last_end = end_ns, stop_ns
        category = _category(command.action)
        times = begin_ns, max(0, stop_ns - begin_ns)
        spans.append(
            (queue.track, pending.name, category, *times, command.correlation, pending.args)
        )
        if pending.launch_track is not None:
            ends = (pending.launch_track, command.before_ns), (queue.track, begin_ns)
            for role, (track, time_ns) in zip(
                (feed.FLOW_START, feed.FLOW_FINISH), ends, strict=True
            ):
                flow_ends.append(
                    (track, "launch", "opencl", time_ns, role, str(command.correlation))
                )


def _category(action: str) -> str:
    return "kernel" if "kernel" in action else "gpu_memset" if "fill" in action else "gpu_memcpy"
