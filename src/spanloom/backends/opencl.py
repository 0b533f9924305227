"""The `opencl` item. Its work is in `inject/opencl.py`."""

from importlib import import_module

from spanloom.backends import Launch, Profiling, Unavailable
from spanloom.backends.hooked import Hooked
from spanloom.model.lean import allow_heavy_imports


class OpenCL(Hooked):
    """A PyOpenCL program's kernels and transfers, as the device timed them"""

    library = "pyopencl"

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        if not profiling.is_recording:
            allow_heavy_imports()
            opencl = import_module("pyopencl")
            try:
                opencl.get_platforms()
            except opencl.Error as error:
                raise Unavailable(f"no OpenCL driver was found ({error})") from error

    def prepare(self, launch: Launch) -> None:
        launch.inject("spanloom.inject.opencl:install", spool=str(self.profiling.spool))
