"""The one folder of the host that clients can read and write."""

import errno
import hashlib
import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from spanloom.remote import listing
from spanloom.remote.protocol import Entry

OURS = ".spanloom"


class Workspace:
    def __init__(self, root: Path, most_bytes: int) -> None:
        root.mkdir(0o700, parents=True, exist_ok=True)
        self.root, self._most_bytes = Path(os.path.realpath(root)), most_bytes
        (self.root / OURS).mkdir(0o700, exist_ok=True)
        self.incoming_bytes = 0

    def expanded(self, word: str) -> str:
        """`~` is the workspace, as the vendor's scripts use it for the daemon's home."""
        return f"{self.root}{word[1:]}" if word.partition("/")[0] == "~" else word

    def path_of(self, name: str) -> Path:
        return listing.within(self.root, self.expanded(name))

    def place_of(self, folder: str, entry: Entry) -> Path:
        """Where an entry goes. A link that is there is replaced, not followed."""
        name = Path(self.expanded(folder), entry["name"])
        place = self.path_of(str(name.parent)) / name.name
        if name.name in ("", "..") or place.is_relative_to(self.root / OURS):
            raise PermissionError(f"{name}: cannot be written")
        return place

    def prepare(self, folder: str, entries: list[Entry], *, is_mirror: bool) -> list[int]:
        """Make the folders and links, and say which files differ.

        A mirror loses what an earlier upload brought and this one lacks. What jobs wrote stays.
        """
        if self.path_of(folder).is_relative_to(self.root / OURS):
            raise PermissionError(f"{folder}: cannot be written")
        for entry in entries:
            self.place_of(folder, entry)
        self.path_of(folder).mkdir(parents=True, exist_ok=True)
        if is_mirror:
            self._forget_others(folder, entries)
        wanted = []
        for number, entry in enumerate(entries):
            place = self.place_of(folder, entry)
            if stat.S_ISDIR(entry["mode"]):
                place.mkdir(parents=True, exist_ok=True)
            elif place.is_dir() and not place.is_symlink():
                raise FileExistsError(
                    f"{place}: is a folder there; remove it with `client --hostcmd`"
                )
            elif stat.S_ISLNK(entry["mode"]):
                self.path_of(os.path.realpath(place.parent / entry["target"]))
                place.unlink(missing_ok=True)
                place.symlink_to(entry["target"])
            elif not os.path.lexists(place) or listing.entry_of(place, entry["name"]) != entry:
                wanted.append(number)
        self.check_room(folder, [entries[number] for number in wanted])
        return wanted

    def check_room(self, folder: str, entries: list[Entry]) -> None:
        if not (size := sum(entry["size"] for entry in entries)):
            return
        replaced, used = {str(self.place_of(folder, entry)) for entry in entries}, 0
        for parent, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if name != OURS]
            for path in {os.path.join(parent, name) for name in names} - replaced:
                with suppress(OSError):
                    used += os.lstat(path).st_size
        room = min(self._most_bytes - used, shutil.disk_usage(self.root).free) - self.incoming_bytes
        if size > room:
            cause = f"{size:,} bytes do not fit; the workspace has room for {max(room, 0):,}"
            raise OSError(errno.ENOSPC, cause)

    def _forget_others(self, folder: str, entries: list[Entry]) -> None:
        key = hashlib.sha256(os.fsencode(self.path_of(folder))).hexdigest()[:32]
        record = self.root / OURS / f"upload-{key}.json"
        kinds = {entry["name"]: stat.S_IFMT(entry["mode"]) for entry in entries}
        with suppress(FileNotFoundError, ValueError):
            for entry in reversed(json.loads(record.read_bytes())):
                if kinds.get(entry["name"]) != stat.S_IFMT(entry["mode"]):
                    with suppress(OSError):
                        place = self.place_of(folder, entry)
                        place.rmdir() if stat.S_ISDIR(entry["mode"]) else place.unlink()
        record.write_text(json.dumps(entries))
