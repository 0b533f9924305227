"""Tell the program's own code from its libraries'."""

import os
import threading

_STANDARD = os.path.dirname(threading.__file__) + os.sep


def is_programs_own(file: str, module: str) -> bool:
    if file.startswith("<"):  # frozen or generated, unless it is `python -c`
        return module == "__main__" and not file.startswith("<frozen")
    if module.startswith("spanloom."):
        return False
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return module == "__main__" or not (is_installed or file.startswith(_STANDARD))
