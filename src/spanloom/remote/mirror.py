"""The client's copy of a remote recording, which is a recording like any other.

Each block goes into its journal together with the place in the host's that follows it. So a client
that carries on after any death loses nothing and doubles nothing.
"""

import io
from pathlib import Path

from spanloom.model.errors import RemoteError
from spanloom.store import journal
from spanloom.store.ledger import Keep, tallied
from spanloom.store.recording import Recording
from spanloom.store.spool import Cursor

_MOST_BLOCK_BYTES = 1 << 30


class Mirror:
    def __init__(self, folder: Path, keep: Keep | None, host: str) -> None:
        self._recording, self._host = Recording(folder, keep), host
        place = self._recording.state["link"]
        self._start = Cursor(place.get("segment", 0), place.get("offset", 0))
        self._pending = b""  # the part of a block that begins at `_start`
        self._kept = 0

    @property
    def cursor(self) -> Cursor:
        return Cursor(self._start.segment, self._start.offset + len(self._pending))

    @property
    def is_empty(self) -> bool:
        return not self._recording.state["link"]

    def kept_segment(self) -> int:
        """The host may let go of those before it: their blocks are on our disk."""
        if (segment := self._recording.state["link"].get("segment", 0)) != self._kept:
            self._recording.sync()
            self._kept = segment
        return self._kept

    def take(self, place: Cursor, data: bytes) -> None:
        if place != self.cursor:  # a recorder that dies may leave part of a block behind
            self._start, self._pending = place, b""
        data = self._pending + data if self._pending else data
        source, used = io.BytesIO(data), 0
        try:
            for block in journal.blocks_of(source, len(data), self._host):
                used = source.tell()
                self._append(block, self._start.offset + used)
            if len(data) - used > _MOST_BLOCK_BYTES:
                raise ValueError
        except (journal.DamageError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise RemoteError(
                f"{self._host}: its journal is damaged; what came before is kept"
            ) from error
        self._start = Cursor(self._start.segment, self._start.offset + used)
        self._pending = data[used:]

    def finish(self, exit_status: int | None) -> None:
        state = self._recording.state
        changes: journal.State = {}
        if "end_ns" not in state["job"] and not self.is_empty:
            changes["notices"] = dict([tallied(state, "recording_cut_off", "", 1)])
        if "exit_status" not in state["job"]:  # it outlasted its recording
            changes["job"] = {"exit_status": exit_status}
        self._recording.append(changes, [], self._recording.latest_ns)
        self._recording.finish()

    def close(self) -> None:
        self._recording.close()

    def _append(self, block: journal.Block, offset: int) -> None:
        if block.sequence != self._recording.state["link"].get("sequence", -1) + 1:
            raise ValueError
        place = {"segment": self._start.segment, "offset": offset, "sequence": block.sequence}
        self._recording.append(block.changes | {"link": place}, block.batches, block.time_ns)
        self._recording.compact_if_due()
