"""What client and daemon agree on. docs/remote.md lists the requests."""

from typing import Any, TypedDict

PREFIX = "/v1/"
GREETING = b"\nspanloom: serving\n"  # over ssh, before the first request
STALL_S = 20
MESSAGE_BYTES = 32 << 20
JOB_BYTES = 1 << 20
PIECE_BYTES = 1 << 20
PORTION_BYTES = 4 << 20  # of one stream, in one answer
OUTPUTS = ("stdout", "stderr")
STREAMS = ("journal", *OUTPUTS)


class Request(TypedDict):
    """A job. Without settings, the command is only run."""

    command: list[str]
    directory: str  # within the workspace, unless absolute
    environment: dict[str, str]
    terminals: list[str]  # the outputs that are terminals for the client
    settings: dict[str, Any] | None


class Entry(TypedDict):
    """Something in a folder that is transferred."""

    name: str
    mode: int
    size: int
    mtime_ns: int
    target: str  # of a link
