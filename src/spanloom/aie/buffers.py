"""What an AI Engine trace buffer holds, and when XRT warns about reusing it."""

from spanloom.aie.values import size_text

PAGE = 4 << 10
EVENT_BYTES = 4  # the largest frame that holds one event
_PACKET_BYTES, _PAYLOAD_BYTES = 32, 28
_RING_BYTES, _RING_STREAMS, _RING_INTERVAL_US = 8 << 20, 4, 100


def stream_bytes(buffer_bytes: int, streams: int) -> int:
    return buffer_bytes // streams // PAGE * PAGE


def events_in(byte_count: int) -> int:
    return byte_count // _PACKET_BYTES * _PAYLOAD_BYTES // EVENT_BYTES


def ring_advice(buffer_bytes: int, streams: int, interval_us: int) -> list[str]:
    advice = []
    if streams > _RING_STREAMS:
        advice.append(f"at most {_RING_STREAMS} streams")
    if stream_bytes(buffer_bytes, streams) < _RING_BYTES:
        advice.append(f"a buffer of {size_text(_RING_BYTES)} a stream")
    if interval_us > _RING_INTERVAL_US:
        advice.append(f"an offload every {_RING_INTERVAL_US} us")
    return advice
