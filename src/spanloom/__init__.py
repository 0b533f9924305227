"""spanloom: record anywhere, lose nothing, open anything at any size.

Importing it loads only the probe. The rest loads on first use.
"""

from spanloom.probe._probe import counter, mark, pause, resume, span, step

__version__ = "0.3.0"
__all__ = [
    "QueryError",
    "SettingsError",
    "SpanloomError",
    "Trace",
    "TraceError",
    "Viewer",
    "convert",
    "counter",
    "mark",
    "open",
    "pause",
    "record",
    "resume",
    "span",
    "step",
]

TYPE_CHECKING = False  # importing `typing` would cost more than all the rest
if TYPE_CHECKING:
    from spanloom.api.trace import Trace, convert, open
    from spanloom.model.errors import QueryError, SettingsError, SpanloomError, TraceError
    from spanloom.recorder.within import record
    from spanloom.viewer.viewer import Viewer
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'spanloom' has no attribute {name!r}")
        errors = "model.errors" if name.endswith("Error") else "api.trace"
        home = {"record": "recorder.within", "Viewer": "viewer.viewer"}.get(name, errors)
        return globals().setdefault(name, getattr(import_module(f"spanloom.{home}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
