"""Follow one job on one host to its end, through whatever happens to the link."""

import json
import os
import select
import signal
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.remote import clocks
from spanloom.remote.link import Link, RefusedError, read_whole
from spanloom.remote.protocol import OUTPUTS, PORTION_BYTES, STREAMS
from spanloom.store.spool import Cursor

if TYPE_CHECKING:
    from spanloom.remote.mirror import Mirror

SHOWN = "shown.json"  # how far the program's output has been printed


class Follower:
    def __init__(self, link: Link, job: str, prefix: str = "") -> None:
        self.link, self.path = link, f"jobs/{job or '-'}"
        self.orders: deque[str] = deque()
        self.is_following = self._is_ordered = self._is_recorded = False
        self._prefix = prefix.encode()
        self._cursors = dict.fromkeys(STREAMS, Cursor(0, 0))
        self._unended = dict.fromkeys(OUTPUTS, b"")

    def follow(
        self, owner: str, mirror: "Mirror | None" = None, folder: Path | None = None
    ) -> int | None:
        """Its exit status, if the host knows. With a prefix, its clock is measured too."""
        if folder:
            with suppress(OSError, ValueError, TypeError, AttributeError):
                shown = json.loads((folder / SHOWN).read_bytes())
                self._cursors |= {name: Cursor(*place) for name, place in shown.items()}
        due_s, ending = 0.0, None
        self.is_following, self._is_recorded = True, bool(mirror)
        while True:
            if folder and self._prefix and (ending or time.monotonic() > due_s):
                self.link.persist(partial(clocks.measure, self.link, folder))
                due_s = time.monotonic() + clocks.INTERVAL_S
            if ending:
                break
            kept = {name: cursor.segment for name, cursor in self._cursors.items()}
            if mirror:
                self._cursors["journal"], kept["journal"] = mirror.cursor, mirror.kept_segment()
            asked = {"owner": owner, "from": self._cursors, "kept": kept}
            ending, portions = self.link.persist(partial(self._exchange, asked))
            if mirror and portions["journal"][1]:
                mirror.take(*portions["journal"])
            self._show(portions, folder)
        self.is_following = False
        for name, rest in self._unended.items():
            self._print(name, b"\n" if rest else b"")
        status: int | None = ending["exit_status"]
        return status

    def ask(self, method: str, tail: str = "", **query: object) -> Any:
        """None if the job is gone, as it is once it has been fetched."""
        try:
            return self.link.persist(partial(self.link.call, method, self.path + tail, **query))
        except RefusedError as error:
            if error.status != 404:
                raise
            return None

    def send_orders(self) -> None:
        while self.orders:
            self.link.call("POST", f"{self.path}/orders", word=self.orders[0])
            self.orders.popleft()
            self._is_ordered = True

    def _exchange(self, asked: dict[str, Any]) -> tuple[Any, dict[str, tuple[Cursor, bytes]]]:
        self.send_orders()
        with self.link.request(
            "POST", f"{self.path}/streams", {}, json.dumps(asked).encode()
        ) as answer:
            told = json.loads(answer.headers["Spanloom-Streams"] or "")
            data, portions = read_whole(answer, len(STREAMS) * PORTION_BYTES), {}
            for name in STREAMS:
                segment, offset, size = told["places"][name]
                portions[name], data = (Cursor(segment, offset), data[:size]), data[size:]
        return told["ending"], portions

    def _show(self, portions: dict[str, tuple[Cursor, bytes]], folder: Path | None) -> None:
        for name in OUTPUTS:
            place, data = portions[name]
            self._cursors[name] = Cursor(place.segment, place.offset + len(data))
            self._print(name, data)
        if folder and any(portions[name][1] for name in OUTPUTS):
            (draft := folder / f".{SHOWN}").write_text(json.dumps(self._cursors))
            draft.replace(folder / SHOWN)

    def _print(self, name: str, data: bytes) -> None:
        """Several hosts' output is mixed by whole lines."""
        if self._prefix:
            lines = (self._unended[name] + data).splitlines(keepends=True)
            is_open = lines and not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < 1 << 16
            self._unended[name] = lines.pop() if is_open else b""
            data = b"".join(self._prefix + line for line in lines)
        rest, output = memoryview(data), 1 + OUTPUTS.index(name)
        try:
            while rest:  # a reader that has stopped must not hold up Ctrl-C
                if select.select([], [output], [], 0.2)[1]:
                    rest = rest[os.write(output, rest[: select.PIPE_BUF]) :]
                elif self._is_ordered:
                    return
                else:
                    self.link.persist(self.send_orders)
        except OSError:  # having nowhere to show it must not cost the trace
            if not self._is_recorded:
                self.orders.append(str(int(signal.SIGPIPE)))
