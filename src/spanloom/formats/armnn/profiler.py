"""Read the JSON that Arm NN's built-in profiler prints: nested events, with a time for each run."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from spanloom.formats.detection import ARMNN_OPENING
from spanloom.formats.stream import Stream
from spanloom.formats.tracks import TrackList
from spanloom.model.errors import TraceError
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

_MOST_BYTES = 2 << 30
_START, _STOP = "Wall clock time (Start)", "Wall clock time (Stop)"
_NANOSECONDS = {"us": 1000, "ms": 10**6, "ns": 1}


def read_profile(stream: Stream, name: str, notices: Notices) -> Iterator[Batch]:
    """A program may print several, among other text."""
    data, tracks = bytearray(), TrackList()
    while more := stream.read(1 << 24):
        data += more
        if len(data) > _MOST_BYTES:
            raise TraceError(f"{name}: Arm NN's JSON can be at most 2 GiB")
    text, parser = data.decode(errors="replace"), json.JSONDecoder(parse_float=str, strict=False)
    for number, found in enumerate(ARMNN_OPENING.finditer(text)):
        try:
            report, _ = parser.raw_decode(text, found.start())
            track = tracks.id_of("Arm NN", f"profiler {number}", "thread")
            yield from _events(report["ArmNN"], "", track, notices)
        except (ValueError, ArithmeticError, TypeError, LookupError, RecursionError) as error:
            if not number:
                raise TraceError(
                    f"{name}: Arm NN's JSON is damaged or cut off ({error})"
                ) from error
            notices.add("skipped_event", detail=f"report {number + 1} is damaged")
    yield tracks.batch()


def _events(members: dict[str, Any], parent: str, track: int, notices: Notices) -> Iterator[Batch]:
    for name, event in _of_type(members, "Event"):
        measured = dict(_of_type(event, "Measurement"))
        category = "workload" if parent == "Execute" and name.endswith("_Execute") else "armnn"
        category = "inference" if name == "inference_measurements" else category
        if _START in measured and _STOP in measured:
            others = {
                f"{key} ({each.get('unit')})": each["raw"]
                for key, each in measured.items()
                if not key.startswith("Wall clock time")
            }
            own = {"guid": event["GUID"]} if "GUID" in event else {}
            times = zip(_times(measured[_START]), _times(measured[_STOP]), strict=False)
            rows = [
                (track, name, category, start, max(stop - start, 0), None, _args(own, others, run))
                for run, (start, stop) in enumerate(times)
            ]
            yield from [Batch.of_tuples("spans", rows)] if rows else ()
        else:
            notices.add("invalid_time", bool(measured))
        yield from _events(event, name, track, notices)


def _of_type(members: dict[str, Any], kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, member in members.items():
        if isinstance(member, dict) and member.get("type") == kind:
            yield re.sub(r"_#\d+$", "", key), member


def _times(measurement: dict[str, Any]) -> Iterator[int]:
    scale = _NANOSECONDS[measurement.get("unit", "us")]
    return (round(Decimal(each) * scale) for each in measurement["raw"])


def _args(own: dict[str, Any], others: dict[str, list[Any]], run: int) -> str:
    """A device's kernels have a duration but no start."""
    found = own | {key: float(raw[run]) for key, raw in others.items() if run < len(raw)}
    return json.dumps(found, allow_nan=False) if found else "{}"
