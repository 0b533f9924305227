"""Python runs this at start-up when its folder is on PYTHONPATH. It may be any Python 3."""

import os
import sys
from contextlib import suppress
from importlib import import_module, machinery, util


def _start_hooks(home: str) -> None:
    if not util.find_spec("spanloom"):  # the recorder's own will do, if the versions match
        spec = machinery.PathFinder.find_spec("spanloom", [home])
        assert spec and spec.loader
        sys.modules["spanloom"] = util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["spanloom"])
    import_module("spanloom.inject").start()


def _leave_note() -> None:
    """For the items, which tell the user at the end. A name takes no space."""
    import json

    version = ".".join(map(str, sys.version_info[:2]))
    for _, arguments in json.loads(os.environ["SPANLOOM_HOOKS"]):
        if "spool" in arguments:
            os.mkdir(os.path.join(arguments["spool"], version + ".unloaded"))
            return


def _run() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    try:
        _start_hooks(os.path.abspath(os.path.join(here, "..", "..", "..")))
    except Exception:
        with suppress(Exception):
            _leave_note()
        for name in [name for name in sys.modules if name.partition(".")[0] == "spanloom"]:
            del sys.modules[name]
    ours = sys.modules.pop(__name__)
    try:
        if util.find_spec(__name__):  # the one that we hid
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


_run()
