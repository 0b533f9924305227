"""Tell a file's format by its first bytes. Every opening asks, so this imports little."""

import io
import json
import re
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from spanloom.formats.aie.detect import is_words
from spanloom.formats.stream import HEAD_BYTES, Stream, open_quietly
from spanloom.formats.xrt import detect as xrt
from spanloom.model import limits
from spanloom.model.errors import NotATraceError, TraceError

Header = dict[str, Any]  # of one of our exports

ARMNN_OPENING = re.compile(r'\{\s*"ArmNN"\s*:\s*\{\s*(?:"\w+_#\d+"|\})')
# A packet's tag and length, then within its first fields a byte that no text has.
_PROTOBUF = re.compile(rb"\n(?!\0)[\s\S]{0,200}?[\x01-\x08\x10-\x1a]")
_OUR_OPENING = b'{"spanloom":'


class Kind(Enum):
    ARMNN_CAPTURE = auto()
    XRT_TRACE = auto()
    XRT_RUN_SUMMARY = auto()
    XRT_PROFILE = auto()
    AIE_WORDS = auto()
    ARMNN_PROFILE = auto()
    PERFETTO = auto()
    CHROME = auto()  # or nothing that we know, which its reader will say


def kind_of(head: bytes) -> Kind:
    """`head` is the first `HEAD_BYTES`, unpacked. The surest signs are tried first."""
    if head.startswith(bytes(4)):
        from spanloom.formats.armnn.conversation import byte_order

        if byte_order(head):
            return Kind.ARMNN_CAPTURE
    if xrt.is_vtf(head):
        return Kind.XRT_TRACE
    if xrt.is_run_summary(head):
        return Kind.XRT_RUN_SUMMARY
    if xrt.is_profile_summary(head):
        return Kind.XRT_PROFILE
    if is_words(head):
        return Kind.AIE_WORDS
    if ARMNN_OPENING.search(head.decode(json.detect_encoding(head), "replace")):
        return Kind.ARMNN_PROFILE
    return Kind.PERFETTO if _PROTOBUF.match(head) else Kind.CHROME


def kind_at(path: Path) -> Kind:
    return kind_of(head_of(path) or b"")


def kind_to_read(stream: Stream, name: str) -> Kind:
    """Refuses a file that is known to be no trace."""
    kind = kind_of(head := stream.peek(HEAD_BYTES))
    is_sure = kind in (Kind.ARMNN_CAPTURE, Kind.XRT_TRACE, Kind.XRT_RUN_SUMMARY)
    if not is_sure and (cause := xrt.refusal(name, head)):
        raise NotATraceError(f"{name}: {cause}")
    return kind


def head_of(path: Path, size: int = HEAD_BYTES) -> bytes | None:
    """None unless it is a file that can be read."""
    with suppress(OSError, TraceError, ValueError):
        if path.is_file():
            with io.FileIO(path) as file:
                return open_quietly(file, path.name).read(size)
    return None


def look_at(file: io.FileIO, name: str) -> tuple[Kind, Header | None]:
    stream = open_quietly(file, name)
    if (kind := kind_of(stream.peek(HEAD_BYTES))) != Kind.PERFETTO:
        return kind, json_header(stream)
    from spanloom.formats.perfetto.reader import first_header

    return kind, first_header(stream)


def json_header(stream: Stream) -> Header | None:
    """From the first line. Reformatted, the file is read like any other."""
    size = HEAD_BYTES
    if stream.peek(len(_OUR_OPENING)) != _OUR_OPENING:
        return None
    while b"\n" not in (head := stream.peek(size)) and len(head) == size <= limits.METADATA_BYTES:
        size *= 4
    return parsed_header(head.partition(b"\n")[0].removeprefix(_OUR_OPENING).rstrip(b",\r"))


def parsed_header(text: bytes) -> Header | None:
    try:
        header = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return header if isinstance(header, dict) and header.get("version") == 1 else None
