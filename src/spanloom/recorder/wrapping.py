"""Run a program under another tool, without letting that tool speak for it.

Such tools mangle arguments and hide exit statuses. So they are given a script, which notes the
program's pid and status.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from spanloom.recorder.rings import started

_SCRIPT = """#!/bin/sh
trap : HUP INT QUIT TERM USR1 USR2
echo $$ >{folder}/script
/bin/sh -c 'echo $$ >"$0"; exec "$@"' {folder}/pid {command}
status=$?
echo $status >{folder}/status
exit $status
"""


class Wrapped:
    def __init__(self, folder: Path, wrapper: Sequence[str], command: Sequence[str]) -> None:
        self._folder = folder
        script = folder / "program.sh"
        text = _SCRIPT.format(folder=shlex.quote(str(folder)), command=shlex.join(command))
        script.write_text(text, errors="surrogateescape")
        self.command = [*wrapper, "/bin/sh", str(script)]

    @property
    def pid(self) -> int | None:
        return self._read("pid")

    @property
    def running_pid(self) -> int | None:
        """The script's own counts too, as it has the status to write."""
        script = self._read("script")
        is_running = script and self.status is None and started(script) is not None
        return self.pid if is_running else None

    @property
    def status(self) -> int | None:
        return self._read("status")

    def _read(self, name: str) -> int | None:
        try:
            return int((self._folder / name).read_bytes())
        except (OSError, ValueError):
            return None
