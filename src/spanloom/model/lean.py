"""Keep pyarrow from loading numpy and pandas, in the processes that are wholly ours."""

import sys
from typing import Any

_HEAVY = ("numpy", "pandas")
_ABSENT: Any = None


def block_heavy_imports() -> None:
    sys.modules.update(dict.fromkeys(_HEAVY, _ABSENT))


def allow_heavy_imports() -> None:
    for name in _HEAVY:
        if sys.modules.get(name, sys) is _ABSENT:
            del sys.modules[name]
