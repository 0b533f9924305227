"""A recorder with no terminal: behind `spanloom.record`, or in the place of one that died."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from spanloom.backends.launch import Launch
from spanloom.model.errors import SpanloomError
from spanloom.model.lean import block_heavy_imports
from spanloom.recorder import runner
from spanloom.recorder.opening import opening
from spanloom.recorder.rings import RingFolder
from spanloom.recorder.settings import Settings
from spanloom.recorder.standby import MOST_TAKEOVERS, Standby


def _reply(**message: object) -> None:
    with suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")


def record_parent(parent: str) -> None:
    if os.fork():  # so that the program has no child that it does not know of
        os._exit(0)
    settings = Settings(**json.loads(sys.stdin.readline()))
    path, launch = Path(settings.output or ""), Launch(int(parent), is_running=True)
    try:
        with opening(path, settings.command, settings, launch) as opened:
            opened.rings.set_program(int(parent))
            _reply(rings=str(opened.rings.path), launch=launch.changes())
            if not sys.stdin.readline():  # the program was interrupted meanwhile
                raise SystemExit
    except SpanloomError as error:
        _reply(error=str(error), kind=type(error).__name__)
        return
    outcome = opened.session.run(opened.rings.watch_program, lambda: None)
    opened.dismiss()
    _reply(failure=outcome.failure)


def take_over(folder: str, trace: str, lock: str, takeovers: str) -> None:
    try:
        rings = RingFolder(Path(folder), int(trace), int(lock))
    except FileNotFoundError:  # the recorder died as it removed the folder
        shutil.rmtree(folder, ignore_errors=True)
        return
    standby = Standby(rings, int(takeovers)) if int(takeovers) < MOST_TAKEOVERS else None
    from spanloom.recorder.recovery import carry_on

    try:
        carry_on(rings, to_the_end=True)
    finally:
        if standby:  # it would only fail in the same way
            standby.dismiss()


def recover_item(folder: str, trace: str, item: str) -> None:
    runner.recover(item, RingFolder(Path(folder), int(trace)), _reply)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler sends it to all of a job
    block_heavy_imports()
    jobs: dict[str, Callable[..., None]] = {
        "record": record_parent,
        "take-over": take_over,
        "recover": recover_item,
    }
    jobs[sys.argv[1]](*sys.argv[2:])
