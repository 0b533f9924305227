"""The `armnn` item: the server that Arm NN's external profiling connects to."""

import os
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import psutil

from spanloom.backends import Backend, Launch, Profiling, Unavailable
from spanloom.backends.armnn_peer import (
    SELECT,
    TIMELINE_OFF,
    TIMELINE_ON,
    Command,
    Peer,
    Piece,
    hold,
)
from spanloom.formats.armnn.conversation import INFERENCES_RUN, Conversation
from spanloom.formats.armnn.directory import Counter
from spanloom.model import units
from spanloom.model.notices import Notices

NAME = b"\0gatord_namespace".ljust(108, b"\0")
_MARK = "SPANLOOM_ARMNN"
_HELD = "another server, such as gatord or a recording, holds the socket @gatord_namespace"
_IS_RAW = {"Armnn 22.0": True, "Armnn 33.0": False}  # 20.08 and 23.08
_RUNTIME_COUNTERS = range(5)
_MOST_STRANGERS = 64
_TURN_S, _TURN_BYTES, _LAST_WORDS_S = 0.1, 16 << 20, 0.2
_LEAST_SHIFT_NS = 1000  # smaller changes between the clocks are mostly the noise of reading them


class ArmNN(Backend):
    """Arm NN's inferences, workloads and counters, from programs with external profiling on"""

    options: ClassVar = {"timeline": "on", "deactivate": "off"}

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        self.has_timeline = profiling.option("timeline", units.switch)
        self._deactivates = profiling.option("deactivate", units.switch)
        self._ids: dict[tuple[str, str], int] = {}
        self._runtimes: list[_Runtime] = []
        self._strangers: list[subprocess.Popen[bytes]] = []
        self._is_ending, self._has_connected = threading.Event(), False
        self._failure: BaseException | None = None
        if not profiling.is_recording:  # to bind it, even for a moment, could abort a program
            sockets = Path("/proc/net/unix").read_bytes().splitlines()
            if any(b" 00010000 " in line and b"@gatord_namespace" in line for line in sockets):
                raise Unavailable(_HELD)

    def prepare(self, launch: Launch) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._listener.bind(NAME)
        except OSError as error:
            raise Unavailable(_HELD) from error
        self._listener.listen(128)
        self._root = launch.parent_pid
        launch.environment[_MARK] = self._mark = os.urandom(8).hex()
        self._threads = [
            threading.Thread(target=self._guarded, args=[work], daemon=True)
            for work in (self._accept, self._decode)
        ]
        for thread in self._threads:
            thread.start()

    def sample(self) -> None:
        if self._failure:
            self._listener.shutdown(socket.SHUT_RD)
            raise self._failure

    def stop(self) -> None:
        self._listener.shutdown(
            socket.SHUT_RD
        )  # no more can connect, and those who have are accepted
        self._threads[0].join()
        self._is_ending.set()
        while self._threads[1].is_alive():
            self.profiling.keep_alive()
            self._threads[1].join(1)
        self.sample()
        if not self._has_connected:
            option = "m_ProfilingOptions.m_EnableProfiling in IRuntime::CreationOptions"
            self.profiling.notice(
                f"nothing connected; set {option}, or a tool's enable-external-profiling"
            )

    def selection(self, uids: list[int]) -> Command:
        return SELECT, min(round(self.profiling.period_s * 1e6), (1 << 32) - 1), *uids

    @property
    def is_timeline_wanted(self) -> bool:
        return self.has_timeline and (self.profiling.is_enabled or not self._deactivates)

    def is_selected(self, counter: Counter) -> bool:
        """Every runtime's counter of one name is the same to the user."""
        profiling, key = self.profiling, (counter.category, counter.full_name)
        if key not in self._ids:
            self._ids[key] = len(self._ids)
            profiling.register_counter(
                self._ids[key],
                profiling.register_category(counter.category),
                counter.name,
                unit=counter.unit,
                description=counter.description,
                device=counter.device and profiling.register_device(counter.device),
                counter_set=counter.counter_set
                and profiling.register_counter_set(counter.counter_set),
                multiplier=counter.multiplier,
                is_delta=counter.is_delta,
            )
        return profiling.counter_status(self._ids[key]).is_enabled

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._failure = error

    def _accept(self) -> None:
        while True:
            try:
                channel, _ = self._listener.accept()
            except OSError:
                return
            pid, uid, _ = struct.unpack(
                "3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            if self._is_ours(pid, uid):
                self._has_connected = True
                self._runtimes.append(_Runtime(self, channel, pid))
                continue
            # Unacknowledged, it starts three seconds late and sends nothing more.
            self._strangers = [each for each in self._strangers if each.poll() is None]
            with channel:
                if len(self._strangers) < _MOST_STRANGERS:
                    self._strangers.append(hold(channel, subprocess.DEVNULL))
                    self.profiling.notice(
                        "a process outside the job connected, and was not recorded"
                    )

    def _is_ours(self, pid: int, uid: int) -> bool:
        with suppress(psutil.Error, ValueError):
            process = psutil.Process(pid)
            if self._root in (pid, *(parent.pid for parent in process.parents())):
                return True
            return uid == os.geteuid() and process.environ().get(_MARK) == self._mark
        return False

    def _decode(self) -> None:
        ended_s, is_busy = None, False
        while not ended_s or self._runtimes:
            if not is_busy:
                time.sleep(0.002) if ended_s else self._is_ending.wait(_TURN_S)
            if self._is_ending.is_set() and not ended_s:
                ended_s = time.monotonic()
                for runtime in self._runtimes:
                    runtime.peer.send((TIMELINE_OFF,), (SELECT, 0))
            is_busy = False
            for runtime in list(self._runtimes):
                is_busy |= (is_behind := runtime.catch_up(is_ending=bool(ended_s)))
                # One that has died is read to its end, however long that takes.
                is_late = ended_s and time.monotonic() > ended_s + _LAST_WORDS_S and not is_behind
                if runtime.peer.is_spent or (is_late and not runtime.peer.has_hung_up()):
                    runtime.finish()
                    self._runtimes.remove(runtime)
            self.profiling.commit()


class _Runtime:
    def __init__(self, server: ArmNN, channel: socket.socket, pid: int) -> None:
        self._server, self._profiling, self._notices = server, server.profiling, Notices()
        self._is_on, self._selected = server.is_timeline_wanted, list(_RUNTIME_COUNTERS)
        self._was_always_on = self._is_on
        self._conversation: Conversation | None = None
        self._is_raw: bool | None = None
        self.peer = Peer(channel, pid, [self._switch(), server.selection(self._selected)])

    def catch_up(self, *, is_ending: bool) -> bool:
        """Whether more is waiting."""
        pieces = self.peer.take(_TURN_BYTES)
        self._feed(pieces)
        if self._conversation and not is_ending:
            self._steer(self._conversation)
        return sum(len(piece.data) for piece in pieces) >= _TURN_BYTES

    def finish(self) -> None:
        if conversation := self._conversation:
            conversation.finish(counts_misses=self._was_always_on, is_whole=self.peer.has_ended)
            self._store(conversation)
        else:
            self._profiling.notice(f"process {self.peer.pid} connected, but sent no Arm NN stream")
        for kind, count in self._notices.counts.items():
            self._profiling.notice(f"process {self.peer.pid}", count, kind)

    def _feed(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            conversation = self._conversation = self._conversation or self._converse()
            if self._is_raw is None:
                self._is_raw = self._find_clock(piece)
            decoder, shift_ns = conversation.decoder, piece.monotonic_ns - piece.raw_ns
            if self._is_raw and abs(shift_ns - decoder.shift_ns) > _LEAST_SHIFT_NS:
                decoder.shift_ns = shift_ns
            conversation.feed(piece.data)
        if pieces:
            self._store(conversation)

    def _converse(self) -> Conversation:
        def track_of(process: str, thread: str, kind: str, pid: str, tid: str) -> int:
            return self._profiling.track(process, thread, kind=kind, pid=pid, tid=tid)

        self._scout = Conversation(self.peer.order, lambda *_: 0, Notices())
        return Conversation(self.peer.order, track_of, self._notices, self._server.is_selected)

    def _find_clock(self, piece: Piece) -> bool | None:
        """For an unknown release it is the one on which the first time is fresh."""
        self._scout.feed(piece.data)
        if (process := self._scout.process) and process.software in _IS_RAW:
            return _IS_RAW[process.software]
        if not (time_ns := self._scout.decoder.latest_ns):
            return None
        raw, monotonic = (
            (now < time_ns, abs(now - time_ns)) for now in (piece.raw_ns, piece.monotonic_ns)
        )
        return raw < monotonic

    def _store(self, conversation: Conversation) -> None:
        for table, rows in conversation.batches():
            self._profiling.add_rows(table, rows)

    def _switch(self) -> Command:
        return (TIMELINE_ON if self._is_on else TIMELINE_OFF,)

    def _steer(self, conversation: Conversation) -> None:
        if self._server.is_timeline_wanted != self._is_on:
            self._is_on, self._was_always_on = not self._is_on, False
            self.peer.send(self._switch())
        wanted = [
            uid for uid, series in conversation.counters.items() if series or uid == INFERENCES_RUN
        ]
        if wanted and sorted(wanted) != self._selected:
            self._selected = sorted(wanted)
            self.peer.send(self._server.selection(self._selected))
