"""Record from inside a program.

A helper process does the draining, so it takes none of the program's time under the GIL, and
finishes the trace even if the program is killed.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spanloom.model.errors import TraceError
from spanloom.probe._probe import VARIABLE, restart
from spanloom.probe.attachment import is_recorded


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record this process, and those that it starts, into a new trace at `path`."""
    if (folder := os.environ.get(VARIABLE)) and is_recorded(folder):
        raise TraceError(f"{path}: this process is being recorded already")
    owner = os.getpid()
    helper = subprocess.Popen(
        [sys.executable, "-P", "-m", "spanloom.recorder.helper", os.fspath(path), *sys.orig_argv],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # out of reach of Ctrl-C
    )
    assert helper.stdin and helper.stdout
    reply = json.loads(helper.stdout.readline() or "{}")
    if "rings" in reply:
        os.environ[VARIABLE] = reply["rings"]
        restart()
        try:
            yield
        finally:
            os.environ.pop(VARIABLE, None)
            restart()
            if os.getpid() == owner:
                with suppress(BrokenPipeError):
                    helper.stdin.write(b"\n")  # forked children hold the pipe, so closing won't do
                reply = json.loads(helper.communicate()[0] or "{}")
    else:
        helper.communicate()
    if os.getpid() == owner and "finished" not in reply:
        raise TraceError(reply.get("error", f"{path}: the recorder stopped unexpectedly"))
