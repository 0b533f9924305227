import pyarrow as pa

def encode(
    table: str,
    columns: list[pa.Array],
    numbers: pa.Array,
    siblings: pa.Buffer | None,
    track_shift: int,
    time_shift: int,
    correlation_shift: int | None,
) -> tuple[pa.Buffer, pa.Array]: ...
