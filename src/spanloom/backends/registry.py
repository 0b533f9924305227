"""Find backends by name: ours, and those that other packages declare as entry points."""

from pkgutil import resolve_name

from spanloom.backends.backend import Backend
from spanloom.model import units
from spanloom.model.errors import SettingsError
from spanloom.model.lean import allow_heavy_imports

_GROUP = "spanloom.backends"
_BUILT_IN = {
    "host": "host:Host",
    "perf": "perf:Perf",
    "python": "python:Python",
    "torch": "torch:Torch",
    "opencl": "opencl:OpenCL",
    "nvml": "nvml:Nvml",
    "armnn": "armnn:ArmNN",
    "ascend": "ascend:Ascend",
    "xrt": "xrt.item:Xrt",
}


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(_declared())]))


def find(item: str) -> str:
    """Where its class is."""
    if item in _BUILT_IN:
        return f"spanloom.backends.{_BUILT_IN[item]}"
    if item not in (declared := _declared()):
        raise SettingsError(f"{item}: no such item; {units.suggestion(item, names())}")
    return declared[item]


def load(item: str) -> type[Backend]:
    if item not in _BUILT_IN:
        allow_heavy_imports()
    kind: type[Backend] = resolve_name(find(item))
    return kind


def _declared() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow, and most recordings do without

    found = entry_points(group=_GROUP)
    return {entry.name.lower(): f"{entry.module}:{entry.attr}" for entry in found}
