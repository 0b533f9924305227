"""The backend: it sets XRT up, and leaves the program's folder as it found it."""

import glob
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from spanloom.aie import ini
from spanloom.backends import Backend, Launch, Profiling, Unavailable
from spanloom.backends.xrt import settings, summary, writers
from spanloom.backends.xrt.arrivals import Arrivals
from spanloom.formats.xrt.detect import is_first_dump

if TYPE_CHECKING:
    from spanloom.backends.xrt.intake import Intake

_LIBRARY_FOLDERS = ("/opt/xilinx/xrt/lib*", "/usr/lib*", "/usr/lib/*-linux-*", "/usr/local/lib*")
_ABSENT = "libxrt_coreutil was not found; install XRT, and source its setup.sh"
_LEAST_STEP_NS = 50_000  # smaller changes between the clocks are the noise of reading them


class Xrt(Backend):
    """AMD XRT's API calls, user ranges, device trace and AI Engine trace"""

    options: ClassVar = {"ini": "auto"}
    patience_s = 30

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        self._ini = profiling.option("ini", os.path.expanduser)
        self._intake: Intake | None = None
        self._failure: Exception | None = None
        self._is_shared = False
        # A program may bring its own XRT, so only `spanloom items` goes by the usual places.
        if not (profiling.is_recording or _is_installed()):
            raise Unavailable(_ABSENT)

    def prepare(self, launch: Launch) -> None:
        if launch.is_running:
            raise Unavailable("XRT writes its trace as the program exits, so use `spanloom record`")
        path = settings.users_file(launch) if self._ini == "auto" else Path(self._ini)
        users = settings.read_file(path)
        self._output.mkdir(exist_ok=True)
        self._store.mkdir()
        values = settings.apply(launch, ini.read(users).values, self._output)
        if fault := settings.fault_in(users, values):
            self.profiling.notice(f"{path}: {fault}")
        summaries = summary.at_risk(Path(launch.directory).resolve())
        for name, theirs in summaries.items():
            summary.save(theirs, self._output / name)
        self._job: dict[str, Any] = {
            "ini": path and str(path.absolute()),
            "settings": {".".join(place): value for place, value in values.items()},
            "program": os.path.basename(launch.command[0]),
            "summaries": {name: str(theirs) for name, theirs in summaries.items()},
            "output": str(self._output),
            "began_ns": time.monotonic_ns(),
        }
        self._wall_offset_ns = _wall_offset_ns()
        self._arrivals = Arrivals(self._output, self._store, self._job["began_ns"])
        self._arrivals.watch()

    def start(self, pid: int) -> None:
        self._job["pid"] = pid
        (self._store / "job.json").write_text(json.dumps(self._job))

    def sample(self) -> None:
        """A failure waits for `stop`, which has a file of the user's to put back."""
        if not self._failure and (self._intake or self._arrivals.queue):
            try:
                self._note_sharing()
                self._taker().take()
            except Exception as error:
                self._failure = error

    def stop(self) -> None:
        pid = self._job["pid"]
        self._conclude(
            running={pid} if os.path.exists(f"/proc/{pid}/exe") else set(),
            step_ns=abs(_wall_offset_ns() - self._wall_offset_ns),
        )

    def recover(self) -> None:
        with suppress(FileNotFoundError):  # the program never started
            self._job = json.loads((self._store / "job.json").read_bytes())
            self._arrivals = Arrivals(self._output, self._store, self._job["began_ns"])
            self._conclude(running=set(), step_ns=0)

    @property
    def _output(self) -> Path:
        return self.profiling.spool.with_name("xrt")

    @property
    def _store(self) -> Path:
        return self.profiling.spool / self.profiling.item

    def _taker(self) -> "Intake":
        from spanloom.backends.xrt.intake import Intake

        programs = {str(self._job["pid"]): self._job["program"]}
        self._intake = self._intake or Intake(self.profiling, self._arrivals, self._store, programs)
        return self._intake

    def _note_sharing(self) -> None:
        is_due = any(is_first_dump(each.path.name) for each in self._arrivals.queue.copy())
        if is_due and not self._is_shared and writers.is_any_shared(self._store):
            self._is_shared = True
            self.profiling.notice(
                "processes that started together wrote over each other's files, so events are "
                "missing or mixed; start them 0.1 s apart"
            )

    def _conclude(self, *, running: set[int], step_ns: int) -> None:
        summaries = {name: Path(theirs) for name, theirs in self._job["summaries"].items()}
        listed, (own, *_) = Path(self._job["output"]), summaries.values()
        try:
            self._arrivals.close()
        finally:
            # A script may have left the program running in the background.
            running = running | writers.still_running(self._store)
            is_used = bool(self._intake or self._arrivals.queue)
            for name, theirs in summaries.items():
                if running and (theirs == own or listed in summary.folders_listed(theirs)):
                    summary.put_back_after(running, theirs, self._output / name)
                else:
                    summary.put_back(theirs, self._output / name, listed=listed, is_used=is_used)
        if self._failure:
            raise self._failure
        if running:
            self.profiling.notice(
                "native calls and user ranges are missing, since XRT writes them only at exit; "
                f"they will be in {self._output}"
            )
        elif not is_used:
            cause = "did the program use it?" if _is_installed() else _ABSENT
            self.profiling.notice(f"XRT wrote no trace; {cause}")
            return
        (intake := self._taker()).finish(own.parent, is_over=not running)
        step_ns *= step_ns > _LEAST_STEP_NS  # XRT's clock is the time of day, which can be set
        clocks = {
            pid: {"zero_ns": clock.fixed(), "error_ns": clock.error_ns() + step_ns}
            for pid, clock in intake.clocks.items()
        }
        error_ns = max((clock["error_ns"] for clock in clocks.values()), default=None)
        known = {key: self._job[key] for key in ("ini", "settings")}
        self.profiling.set_metadata("xrt", {"error_ns": error_ns, "clocks": clocks, **known})


def _is_installed() -> bool:
    chosen = [f"{os.getenv('XILINX_XRT', '')}/lib", *os.getenv("LD_LIBRARY_PATH", "").split(":")]
    folders = [*map(glob.escape, filter(None, chosen)), *_LIBRARY_FOLDERS]
    return any(glob.glob(f"{folder}/libxrt_coreutil.so*") for folder in folders)


def _wall_offset_ns() -> int:
    """The least of several, as being interrupted can only make one larger."""
    return min(-time.monotonic_ns() + time.time_ns() for _ in range(3))
