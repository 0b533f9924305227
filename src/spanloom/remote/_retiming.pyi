import pyarrow as pa

def retimed(
    times: pa.Array, durations: pa.Array | None, knots: pa.Array, offsets: pa.Array
) -> pa.Array: ...
