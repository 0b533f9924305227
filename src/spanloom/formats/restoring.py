"""Undo what our own exports do for other viewers, by the header that they begin with."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from spanloom.formats.detection import Header
from spanloom.model import limits
from spanloom.model._columns import array_of
from spanloom.model.errors import TraceError
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

_NOT_FINITE = re.compile(r"(.*) \((nan|inf|-inf)\)", re.DOTALL)
_CORRELATION = r'^\{"spanloom\.correlation":(?P<number>-?\d+),?'
_FLOW_NAME = r"(?s)^(?P<name>.*) id=(?P<id>.*)$"


def exact_series(series: bytes) -> tuple[str, str]:
    """An export's argument is its counter's unit."""
    name, _, key, _ = (part.decode() for part in series.split(b"\xff"))
    return name, key.removeprefix("value") if re.fullmatch(r"value( \(.*\))?", key) else key


def restored_metadata(
    header: Header, metadata: dict[str, Any], *, keeps_carried: bool
) -> dict[str, Any]:
    """A selection's carried values give way to a later slice's own."""
    spent = ("spanloom", "carried_over") if keeps_carried else ("spanloom",)
    kept = {key: value for key, value in metadata.items() if key not in spent}
    if (base := header.get("baseTimeNanoseconds")) is None:
        kept.pop("baseTimeNanoseconds", None)
    return kept if base is None else kept | {"baseTimeNanoseconds": base}


def restored(
    batches: Iterable[Batch],
    header: Header,
    tids: Callable[[int], list[str]],
    notices: Notices,
    name: str,
    *,
    keeps_carried: bool,
) -> Iterator[Batch]:
    """`tids` gives those of the reader's tracks, from an id onwards."""
    import pyarrow.compute as pc

    try:
        tracks, told = (
            Batch.of_rows("tracks", header["tracks"]).checked(),
            Batch.of_rows("notices", header["notices"]).checked(),
        )
        base = array_of([header["base_ns"]], pa.int64())[0]
        owners = {
            str(tid): track["track_id"]
            for track in header["tracks"]
            for tid in range(*track["tids"])[: limits.SIBLINGS]
        }
        carried = {str(track["tids"][1]): track["track_id"] for track in header["tracks"]}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise TraceError(f"{name}: its first line, spanloom's header, is damaged") from error
    owners |= carried if keeps_carried else {}
    known: list[str] = []
    for table, rows in batches:
        if table == "tracks":
            continue
        if met := tids(len(known)):
            known += met
            lookup = array_of([owners.get(tid) for tid in known], pa.int32())
            is_strange = array_of(
                [int(tid not in owners and tid not in carried) for tid in known], pa.int32()
            )
        notices.add(
            "skipped_event",
            pc.sum(is_strange.take(rows["track_id"])).as_py() or 0,
            "on no track of the export",
        )
        columns = rows.columns
        times = columns[3]
        columns[0], columns[3] = lookup.take(columns[0]), pc.add(times, base)
        if header.get("has_lost_times"):
            columns[3] = pc.if_else(times.cast(pa.bool_()), columns[3], times)
        if "metadata" not in header:  # protobuf holds all else as it is
            _restore_json(table, columns, bool(header.get("has_correlations")))
        if columns[0].null_count:
            columns = [column.filter(columns[0].is_valid()) for column in columns]
        yield Batch.of_columns(table, columns)
    del notices.counts["unfinished_span"]  # the header's notices count them
    yield from (tracks, told)


def _restore_json(table: str, columns: list[pa.Array], has_correlations: bool) -> None:
    import pyarrow.compute as pc

    if table == "spans" and has_correlations:
        columns[5] = pc.struct_field(pc.extract_regex(columns[6], _CORRELATION), "number").cast(
            pa.int64()
        )
        columns[6] = pc.replace_substring_regex(columns[6], _CORRELATION, "{")
    elif table == "samples":
        units = [(unit, _NOT_FINITE.fullmatch(unit)) for unit in columns[2].dictionary.to_pylist()]
        if any(found for _, found in units):
            meant = array_of([found and float(found[2]) for _, found in units], pa.float64())
            columns[4] = pc.coalesce(meant.take(columns[2].indices), columns[4])
            plain = array_of([found[1] if found else unit for unit, found in units], pa.string())
            columns[2] = pa.DictionaryArray.from_arrays(columns[2].indices, plain)
    elif table == "flow_ends" and pc.any(is_coded := pc.starts_with(columns[5], "0x")).as_py():
        names = columns[1].dictionary_decode()
        parts = pc.extract_regex(names, _FLOW_NAME)
        is_coded = pc.and_(is_coded, parts.is_valid())
        columns[1] = pc.if_else(is_coded, pc.struct_field(parts, "name"), names).dictionary_encode()
        columns[5] = pc.if_else(is_coded, pc.struct_field(parts, "id"), columns[5])
