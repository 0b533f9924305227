"""The `ascend` item."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import ClassVar

from spanloom.backends import Backend, Launch, Profiling, Unavailable, npu_smi
from spanloom.model import units
from spanloom.model.errors import TraceError

_REFUSED_BY_MSPROF = re.compile(r"""[\s"'\\%<>|&$;]""")
_TIMELINE = re.compile(r"msprof_(slice_\d+_)?\d+\.json")
_QUERY_S = 20


class Ascend(Backend):
    """Ascend NPUs' use through npu-smi, and their device trace through msprof"""

    options: ClassVar = {"trace": "on", "flags": "--runtime-api=on --task-time=on"}
    period_s = 2  # the table takes a second to print for eight cards
    patience_s = 30

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        self._smi, self._msprof = shutil.which("npu-smi"), shutil.which("msprof")
        if not (self._smi or self._msprof):
            raise Unavailable("neither npu-smi nor msprof is on PATH; source CANN's set_env.sh")
        self._is_traced = profiling.option("trace", units.switch)
        self._flags = profiling.option("flags", shlex.split)
        self._ids: dict[tuple[str, str], int] = {}
        self._output: Path | None = None
        if self._is_traced and not self._msprof:
            profiling.notice("no device trace: msprof is not on PATH")
        if not self._smi:
            profiling.notice("no counters: npu-smi is not on PATH")
        self._query()

    def prepare(self, launch: Launch) -> None:
        if not (self._is_traced and self._msprof):
            return
        if launch.is_running:
            self.profiling.notice("no device trace: msprof must start the program, so use `record`")
            return
        self._output = self._kept = self.profiling.spool.with_name("msprof")
        if _REFUSED_BY_MSPROF.search(str(self._kept)):
            self._output = Path(tempfile.mkdtemp(prefix="spanloom-msprof-"))
        self._output.mkdir(0o750, exist_ok=True)
        self._wall_offset_ns = time.time_ns() - time.monotonic_ns()
        launch.wrap([self._msprof, f"--output={self._output}", *self._flags])

    def start(self, pid: int) -> None:
        self._pid = pid

    def sample(self) -> None:
        self.profiling.report_counters(self._query())

    def stop(self) -> None:
        if not self._output:
            return
        if os.path.exists(f"/proc/{self._pid}/exe"):
            self.profiling.notice(f"no device trace yet: msprof will write it in {self._output}")
            return
        if self._output != self._kept:
            shutil.move(self._output, self._kept)
        files = sorted(self._kept.glob("PROF_*/mindstudio_profiler_output/*.json"))
        if not (timelines := [file for file in files if _TIMELINE.fullmatch(file.name)]):
            self.profiling.notice("msprof wrote no timeline; did the program use an NPU?")
        from spanloom.backends.importing import Importer

        importer, origins = Importer(self.profiling), sorted({file.parent for file in timelines})
        for file in timelines:
            try:
                importer.read(
                    file, origin=origins.index(file.parent), shift_ns=-self._wall_offset_ns
                )
            except TraceError as error:
                self.profiling.notice(str(error))

    def _query(self) -> dict[int, float]:
        if not self._smi:
            return {}
        try:
            done = subprocess.run(
                [self._smi, "info"],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_QUERY_S,
            )
            figures, said = list(npu_smi.parse(done.stdout)), done.stderr or done.stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            figures, said = [], str(error)
        if not figures:
            self.profiling.notice(f"npu-smi gave no figures: {said.strip()[:200]}")
            self._smi = self._smi if self._ids else None
        return {self._id_of(device, name, unit): value for device, name, unit, value in figures}

    def _id_of(self, device: str, name: str, unit: str) -> int:
        if (device, name) not in self._ids:
            key = self._ids[device, name] = len(self._ids)
            category = self.profiling.register_category("npu-smi")
            self.profiling.register_device(device)
            self.profiling.register_counter(key, category, name, unit=unit, device=device)
        return self._ids[device, name]
