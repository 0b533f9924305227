"""Set a recording up: its trace, its rings, its standby and its backends."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from spanloom.backends.launch import Launch
from spanloom.model.errors import TraceError, naming
from spanloom.probe._writer import VARIABLE
from spanloom.recorder import runner
from spanloom.recorder.rings import RingFolder
from spanloom.recorder.settings import Settings
from spanloom.recorder.standby import Standby
from spanloom.store import folders, manifest

if TYPE_CHECKING:
    from spanloom.recorder.session import Session


class Opened(NamedTuple):
    rings: RingFolder
    session: "Session"
    launch: Launch
    standby: Standby
    backends: list[runner.Child]

    def dismiss(self) -> None:
        """Once the trace is finished."""
        self.standby.dismiss()
        runner.end(self.backends)


@contextmanager
def opening(
    path: Path, command: Sequence[str], settings: Settings, launch: Launch
) -> Iterator[Opened]:
    """Start the program within this. If that fails, or the set-up does, nothing remains."""
    made: list[RingFolder] = []
    with naming(path):
        place = Path(os.path.realpath(path))
    if str(place).encode(errors="ignore") != os.fsencode(place):
        raise TraceError(f"{path}: the path is not UTF-8, so the trace could not be opened")
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # nothing of ours may pass for a stream
        pass
    os.close(spare)
    with ExitStack() as undo:

        def fill(draft: Path) -> None:
            made.append(RingFolder.create(place, draft, settings))
            undo.callback(made[0].remove)
            (draft / made[0].spool_name).mkdir()
            now_ns = time.monotonic_ns()
            job = manifest.Job(
                command=list(command), exit_status=None, start_ns=now_ns, end_ns=now_ns
            )
            manifest.begin(draft, job, str(made[0].path))

        folders.create(path, fill)
        (rings,) = made
        undo.callback(shutil.rmtree, place, ignore_errors=True)
        standby = Standby(rings)
        undo.callback(standby.dismiss)
        spool = str(place / rings.spool_name)
        # Forked while this process is small and has one thread.
        backends = [runner.start(item, rings, spool, launch) for item in settings.chosen_items]
        undo.callback(runner.end, backends)
        from spanloom.recorder.session import Session

        notices = runner.gather(backends, settings, launch)
        if settings.steps:
            launch.inject("spanloom.inject.optimizers:install")
        if not rings.is_in_shared_memory:
            notices.append(("no_shared_memory", f"the buffers were in {rings.path.parent}"))
        launch.environment[VARIABLE] = str(rings.path)
        yield Opened(rings, Session(rings, notices), launch, standby, backends)
        undo.pop_all()
