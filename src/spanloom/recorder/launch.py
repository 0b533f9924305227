"""Record a command from outside."""

import itertools
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from spanloom.model.errors import naming
from spanloom.probe._probe import VARIABLE
from spanloom.recorder.session import Outcome, Session
from spanloom.recorder.signals import Relay


def record_command(command: Sequence[str], output: str | None) -> Outcome:
    """The program inherits our input, output and other open files."""
    with Relay() as relay, Session(Path(output) if output else _unused_name(command)) as session:
        with naming(command[0]):
            environment = os.environ | {VARIABLE: str(session.rings)}
            program = subprocess.Popen(command, env=environment, close_fds=False)

        def is_over(patience_s: float) -> bool:
            time.sleep(patience_s)
            relay.pass_to(program)
            return program.poll() is not None

        def exit_status() -> int:
            while program.poll() is None:
                is_over(0.01)
            return program.returncode if program.returncode >= 0 else 128 - program.returncode

        try:
            session.drain_until(is_over)
            return session.finish(command, exit_status())
        except OSError as error:
            return session.abandon(error, exit_status)


def _unused_name(command: Sequence[str]) -> Path:
    script = next((word for word in command[:3] if word.endswith(".py")), command[0])
    stem = f"{Path(script).stem[:64]}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (Path(f"{stem}-{n}.loom" if n > 1 else f"{stem}.loom") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
