"""Files that appear whole or not at all."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from spanloom.model.errors import naming


@contextmanager
def drafted(path: Path) -> Iterator[BinaryIO]:
    """The draft's name follows from the file's, so the next attempt clears a killed one's away."""
    mark = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
    draft = path.with_name(f".{mark}.partial")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _claimed(draft) as file:
            try:
                yield file
                file.flush()
                draft.replace(path)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise


def _claimed(draft: Path) -> BinaryIO:
    """A new file under that name, once no living process holds it."""
    file: BinaryIO
    while True:
        try:
            file, is_new = draft.open("xb"), True
        except FileExistsError:
            if draft.is_symlink():
                draft.unlink(missing_ok=True)
                continue
            try:
                file, is_new = draft.open("r+b"), False
            except FileNotFoundError:
                continue
        fcntl.flock(file, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), draft.stat()):
                if is_new:
                    return file
                draft.unlink()
        file.close()
