from collections.abc import Sequence
from typing import Any

def csv_text(rows: Sequence[Sequence[Any]]) -> str: ...
