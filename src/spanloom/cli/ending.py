"""What follows a recording, whether it was made here or on a host."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from spanloom.cli import exporting
from spanloom.cli.opening import opened
from spanloom.model.errors import SpanloomError


def tell_recorded(span_count: int, path: Path) -> None:
    from spanloom.cli.text import tell

    tell(f"recorded {span_count:,} span{'s' * (span_count != 1)} in {path}")


def conclude(
    path: Path,
    status: int,
    has_failed: bool,
    profile: Mapping[str, object],
    export: str | None,
    config: str | None,
) -> NoReturn:
    """The program's own status comes before any failure of ours."""
    from spanloom.cli.text import tell

    if (export or profile) and path.exists():
        from spanloom.api.item_report import item_report

        try:
            with opened(str(path)) as trace:
                for item, recorded, reasons in item_report(trace, profile):
                    tell(f"{item}: recorded {recorded}" + f" ({reasons})" * bool(reasons))
                if export:
                    exporting.export(trace, export, config)
        except SpanloomError as error:
            tell(str(error))
            has_failed = True
    sys.exit(status or int(has_failed))
