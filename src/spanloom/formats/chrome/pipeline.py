"""Scan an event array block by block on all cores, and deliver the blocks in order."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from spanloom.formats.chrome import _scan
from spanloom.formats.chrome.block import Block
from spanloom.formats.stream import Stream
from spanloom.model import limits
from spanloom.model.notices import Notices

BLOCK_BYTES = 4 << 20


class Pipeline:
    """Blocks are scanned ahead on the guess that each cut is right.

    After a wrong cut their bytes go back to the stream, and the lead starts again from one
    block, so input that defeats the guess is not scanned many times over.
    """

    def __init__(self, stream: Stream, notices: Notices, block_bytes: int) -> None:
        self.is_closed = False
        self._stream, self._notices, self._block_bytes = stream, notices, block_bytes
        self._spare: list[Block] = []

    def blocks(self) -> Iterator[Block]:
        """Each is valid until the next is asked for. Stops at the array's `]` or the end."""
        threads = limits.thread_count()
        ahead: deque[tuple[Block, Future[None]]] = deque()
        lead, size, after_event = threads + 2, self._block_bytes, False
        with ThreadPoolExecutor(threads, "spanloom-scan") as pool:
            while True:
                while not ahead or (len(ahead) < lead and ahead[-1][0].is_cut_at_event):
                    block = self._spare.pop() if self._spare else Block()
                    block.fill(self._stream, size)
                    ahead.append((block, pool.submit(block.scan, after_event=after_event)))
                    size, after_event = self._block_bytes, False
                block, scanning = ahead.popleft()
                scanning.result()
                self._notices.update(block.notices)
                yield block
                self._spare.append(block)
                if block.outcome == _scan.REACHED_STOP and block.position == block.stop:
                    lead = min(2 * lead, threads + 2)
                    continue
                self._rewind(block, ahead)
                self.is_closed = block.outcome == _scan.CLOSED
                if self.is_closed or block.is_last:
                    return
                lead, after_event = 1, block.scanner.after_event
                if block.position == 0:
                    size = self._after_no_progress(block)

    def _rewind(self, block: Block, ahead: deque[tuple[Block, Future[None]]]) -> None:
        """Make the stream continue at `block.position`."""
        while ahead:
            later, scanning = ahead.pop()
            if not scanning.cancel():
                scanning.result()
            self._stream.unread(memoryview(later.data)[: later.stop])
            self._spare.append(later)
        self._stream.unread(memoryview(block.data)[block.position : block.stop])
        self._stream.read(max(0, block.position - block.stop))

    def _after_no_progress(self, block: Block) -> int:
        """The size of the next block, when one event filled this one."""
        if block.size < limits.EVENT_BYTES:
            return min(2 * block.size, limits.EVENT_BYTES)
        if block.data.startswith(b"{"):
            self._notices.add("oversized_event", detail=f"first at byte {block.offset:,}")
        self._stream.read(block.size)
        self._skip_to_event(block)
        return self._block_bytes

    def _skip_to_event(self, block: Block) -> None:
        while True:
            block.fill(self._stream, BLOCK_BYTES)
            found = block.find_event(0)
            is_done = found < block.size or block.is_last
            resume = found if is_done else block.size // 2  # an event may straddle the end
            self._stream.unread(memoryview(block.data)[resume : block.stop])
            if is_done:
                return
