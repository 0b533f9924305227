"""A recorder's understudy: an idle shell that becomes the next recorder if this one dies.

It shares the recorder's lock, so the program never finds the recording without an owner.
"""

import subprocess
import sys

from spanloom.model.children import child_environment
from spanloom.recorder.rings import RingFolder

MOST_TAKEOVERS = 100
_SCRIPT = 'trap "" HUP INT TERM; read dismissed || exec "$@"'


def helper_command(*arguments: object) -> list[str]:
    return [sys.executable, "-P", "-m", "spanloom.recorder.helper", *map(str, arguments)]


class Standby:
    def __init__(self, rings: RingFolder, takeovers: int = 0) -> None:
        held = rings.trace_descriptor, rings.lock
        successor = helper_command("take-over", rings.path, *held, takeovers + 1)
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "standby", *successor],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=held,
            env=child_environment(),
            start_new_session=True,  # out of reach of what is sent to the job
        )

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.communicate()
