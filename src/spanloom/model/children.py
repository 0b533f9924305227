"""Our own child processes."""

import os
import sys


def child_environment() -> dict[str, str]:
    """A child must find the spanloom that we did."""
    folders = (os.path.abspath(folder) for folder in sys.path if folder)
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
