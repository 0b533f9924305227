"""Read a file of the stream that Arm NN sends."""

from collections.abc import Iterator
from typing import Any

from spanloom.formats.armnn.conversation import Conversation, byte_order
from spanloom.formats.stream import Stream
from spanloom.formats.tracks import TrackList
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

_BLOCK_BYTES = 4 << 20


def read_capture(stream: Stream, notices: Notices, metadata: dict[str, Any]) -> Iterator[Batch]:
    tracks, order = TrackList(), byte_order(stream.peek(12))
    assert order
    conversation = Conversation(order, tracks.id_of, notices)
    while data := stream.read(_BLOCK_BYTES):
        conversation.feed(data)
        yield from conversation.batches()
    conversation.finish()
    yield from conversation.batches()
    yield tracks.batch()
    metadata["software"] = conversation.process and conversation.process.software
    metadata["counters"] = [
        each._asdict() | {"name": each.full_name, "item": "armnn"}
        for each in conversation.directory.values()
    ]
