"""`manifest.json`: what a trace holds. It is written last, after all that it names."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast, get_args, get_origin, is_typeddict

from spanloom.model.errors import NotATraceError, TraceError, naming
from spanloom.store.folders import write_durably

FORMAT = "spanloom"
FORMAT_VERSION = 3
_UNPLACED_VERSION = 2  # earlier releases can read a trace of one source
FILE_NAME = "manifest.json"
METADATA_NAME = "metadata-0.json"
TABLES = ("tracks", "spans", "marks", "samples", "flow_ends", "notices")
_SAMPLED_BYTES = 1 << 16
_PLAIN_NAME = re.compile(r"\w[\w.-]*")


class Part(TypedDict):
    file: str
    rows: int
    bytes: int


class Placement(TypedDict):
    """Where a source's rows go in a trace of several. The numbers are added on reading."""

    id: str  # of the trace that it was
    track_id: int
    span_id: int
    time_ns: int
    number: int  # keeps its correlations and flows apart
    rank: int | None
    host: str | None
    is_file: bool  # whether `name` is a file's path within the folder
    has_lost_times: NotRequired[bool]  # they are 0, and stay so


class Source(TypedDict):
    name: str
    format: str
    metadata: str
    parts: dict[str, list[Part]]
    file: NotRequired[list[int]]  # the `stamp_of` what was converted
    of: NotRequired[list[str]]  # what it was made from, where that is not just that file
    placement: NotRequired[Placement]
    first_span_id: NotRequired[int]
    first_mark_id: NotRequired[int]


class Job(TypedDict):
    command: list[str]
    exit_status: int | None
    start_ns: int
    end_ns: int


class Stretch(TypedDict):
    """What one segment of the journal held."""

    segment: int
    bytes: int
    end_ns: int


class Progress(TypedDict):
    """Only in a trace that is not whole yet."""

    rings: str
    segment: int  # the first that is not in the parts
    stretches: list[Stretch]  # those that a flight recorder keeps
    overwritten: int
    overwritten_ns: int


class Manifest(TypedDict):
    format: str
    format_version: int
    id: str
    sources: list[Source]
    job: NotRequired[Job]
    recording: NotRequired[Progress]


def write(
    folder: Path, sources: list[Source], job: Job | None = None, recording: Progress | None = None
) -> None:
    version = FORMAT_VERSION if "placement" in sources[0] else _UNPLACED_VERSION
    manifest = Manifest(
        format=FORMAT, format_version=version, id=os.urandom(16).hex(), sources=sources
    )
    if job:
        manifest["job"] = job
    if recording:
        manifest["recording"] = recording
    write_durably(folder / FILE_NAME, json.dumps(manifest, indent=1).encode())


def begin(folder: Path, job: Job, rings: str) -> None:
    """Make an empty folder a trace that is being recorded."""
    name = os.path.basename(job["command"][0])
    parts: dict[str, list[Part]] = {table: [] for table in TABLES}
    source = Source(name=name, format=FORMAT, metadata=METADATA_NAME, parts=parts)
    source["of"] = [os.urandom(16).hex()]  # since the manifest's id changes as it grows
    progress = Progress(rings=rings, segment=0, stretches=[], overwritten=0, overwritten_ns=0)
    write(folder, [source], job, progress)


def read(folder: Path) -> Manifest:
    """The manifest, once it is known that every part is there and whole."""
    if not (folder / FILE_NAME).exists():
        raise NotATraceError(f"{folder}: not a trace: the folder has no {FILE_NAME}")
    try:
        with naming(folder / FILE_NAME):
            manifest = json.loads((folder / FILE_NAME).read_bytes())
        _check(folder, manifest)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise TraceError(f"{folder}: {FILE_NAME} is damaged or not spanloom's") from error
    return cast(Manifest, manifest)


def files(manifest: Manifest) -> list[str]:
    """Every file of the trace but the manifest."""
    return [source["metadata"] for source in manifest["sources"]] + [
        part["file"] for table in TABLES for part in parts(manifest, table)
    ]


def identities(manifest: Manifest) -> list[str]:
    """What a trace holds, in a form that its copies, conversions and exports share."""
    return [
        file_identity(str(source["name"]), source["file"])
        if "file" in source
        else str(source["placement"]["id"] if "placement" in source else manifest["id"])
        for source in manifest["sources"]
    ]


def stamp_of(descriptor: int) -> list[int]:
    """What a copy or a move keeps of a file: its size, its time, and a digest of both its ends."""
    status = os.fstat(descriptor)
    offsets = 0, max(0, status.st_size - _SAMPLED_BYTES)
    ends = b"".join(os.pread(descriptor, _SAMPLED_BYTES, offset) for offset in offsets)
    return [status.st_size, status.st_mtime_ns, zlib.crc32(ends)]


def file_identity(name: str, stamp: list[int]) -> str:
    return f"{os.path.basename(name)} {stamp}"


def parts(manifest: Manifest, table: str) -> list[Part]:
    return [part for source in manifest["sources"] for part in source["parts"][table]]


def _fits(value: Any, kind: Any) -> bool:
    """Whether some JSON has one of the types above."""
    origin, inner = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = kind.__annotations__.items()
        has_all = isinstance(value, dict) and kind.__required_keys__ <= value.keys()
        return has_all and all(_fits(value[key], each) for key, each in fields if key in value)
    if origin in (list, dict):
        members = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(_fits(each, inner[-1]) for each in members)
    if inner:
        return any(_fits(value, each) for each in inner)
    return type(value) is kind and (kind is not int or value.bit_length() < 64)


def _check(folder: Path, manifest: Any) -> None:
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise TraceError(
            f"{folder}: format version {version} is newer than this spanloom reads "
            f"({FORMAT_VERSION}); upgrade spanloom"
        )
    # Traces get passed around, so a manifest must not lead outside its folder.
    names = [manifest["id"], *files(manifest)]
    if manifest["format"] != FORMAT or not all(map(_PLAIN_NAME.fullmatch, names)):
        raise ValueError
    sources = manifest["sources"]
    if (
        not sources
        or not _fits(manifest, Manifest)
        or ("recording" in manifest) > ("job" in manifest)
    ):
        raise ValueError
    if len(sources) > 1 and not all("placement" in source for source in sources):
        raise ValueError
    if "recording" in manifest:  # its parts may go at any time
        return
    for table in TABLES:
        if not parts(manifest, table):
            raise ValueError
        for part in parts(manifest, table):
            with naming(path := folder / part["file"]):
                if (size := path.stat().st_size) != part["bytes"]:
                    raise TraceError(
                        f"{path}: has {size} bytes, not {part['bytes']}; copy it again"
                    )
