"""Follow one job on one host to its end, through whatever happens to the link."""

import json
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from spanloom.remote import clocks, transfer
from spanloom.remote.link import Link, LinkError, RefusedError, read_whole
from spanloom.remote.protocol import OUTPUTS, PORTION_BYTES, STREAMS
from spanloom.store.spool import Cursor

if TYPE_CHECKING:
    from spanloom.remote.mirror import Mirror

Result = TypeVar("Result")

SHOWN = "shown.json"  # how far the program's output has been printed
_QUIET_S = 2  # a shorter break is not worth a word


class Follower:
    def __init__(
        self, link: Link, job: str, tell: transfer.Tell, patience_s: float, prefix: str = ""
    ) -> None:
        self.link, self.path = link, f"jobs/{job}"
        self.orders: deque[str] = deque()
        self._tell, self._patience_s, self._prefix = tell, patience_s, prefix.encode()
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
        while True:
            if folder and self._prefix and (ending or time.monotonic() > due_s):
                self.persist(partial(clocks.measure, self.link, folder))
                due_s = time.monotonic() + clocks.INTERVAL_S
            if ending:
                break
            kept = {name: cursor.segment for name, cursor in self._cursors.items()}
            if mirror:
                self._cursors["journal"], kept["journal"] = mirror.cursor, mirror.kept_segment()
            asked = {"owner": owner, "from": self._cursors, "kept": kept}
            ending, portions = self.persist(partial(self._exchange, asked))
            if mirror and portions["journal"][1]:
                mirror.take(*portions["journal"])
            self._show(portions, folder)
        for name, rest in self._unended.items():
            self._print(name, b"\n" if rest else b"")
        status: int | None = ending["exit_status"]
        return status

    def persist(self, attempt: Callable[[], Result]) -> Result:
        """An order that waits, such as Ctrl-C, cuts the patience short."""
        broken_s, is_told = None, False
        while True:
            try:
                result = attempt()
            except (LinkError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.status not in (408, 429):
                    raise
                broken_s = broken_s or time.monotonic()
                waited_s = time.monotonic() - broken_s
                if waited_s > (
                    min(_QUIET_S, self._patience_s) if self.orders else self._patience_s
                ):
                    raise
                if waited_s > _QUIET_S and not is_told:
                    self._tell(f"{error}; trying again")
                    is_told = True
                time.sleep(min(2, 0.01 + waited_s / 2))
            else:
                return result

    def remove(self) -> None:
        try:
            self.persist(partial(self.link.call, "DELETE", self.path))
        except RefusedError as error:
            if error.status != 404:
                raise

    def _exchange(self, asked: dict[str, Any]) -> tuple[Any, dict[str, tuple[Cursor, bytes]]]:
        while self.orders:
            self.link.call("POST", f"{self.path}/orders", word=self.orders[0])
            self.orders.popleft()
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
        rest = memoryview(data)
        with suppress(OSError):  # having nowhere to show it must not cost the trace
            while rest:
                rest = rest[os.write(1 + OUTPUTS.index(name), rest) :]
