from typing import BinaryIO

import pyarrow as pa

class Spool:
    def take(
        self, tracks: pa.Array, times: pa.Array, kinds: pa.Array, args: pa.Array
    ) -> tuple[pa.Buffer, pa.Array, pa.Array]: ...

def merged_args(
    begins: BinaryIO, begin_places: pa.Array, ends: BinaryIO, end_places: pa.Array
) -> pa.Array: ...
