"""The process behind `spanloom.record`. It records until it is sent a line or its parent dies."""

import json
import os
import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

from spanloom.model.errors import SpanloomError


def _reply(**message: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")


def main(path: str, *command: str) -> None:
    parent = os.getppid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to all of a job
    from spanloom.recorder.session import Session

    def is_over(patience_s: float) -> bool:
        return bool(select.select([sys.stdin], [], [], patience_s)[0]) or os.getppid() != parent

    try:
        with Session(Path(path)) as session:
            _reply(rings=str(session.rings))
            try:
                session.drain_until(is_over)
                session.finish(command or ["python"], None, ours=parent)
            except OSError as error:
                _reply(error=session.abandon(error, lambda: None).failure)
                return
    except SpanloomError as error:
        _reply(error=str(error))
    else:
        _reply(finished=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
