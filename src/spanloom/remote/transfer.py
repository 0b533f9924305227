"""The client's side of moving files."""

import hashlib
import json
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from spanloom.model import progress
from spanloom.model.errors import RemoteError, naming
from spanloom.remote import listing
from spanloom.remote.link import Link, Tell
from spanloom.remote.protocol import PIECE_BYTES, Entry
from spanloom.store import folders


def mirror(link: Link, local: Path) -> str:
    """Bring this folder's copy on the host up to date, and say where that is."""
    root = Path(os.path.realpath(local))
    key = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{root}")).hexdigest()[:8]
    with naming(local):
        entries = _sendable(root, listing.entries_of(root, _is_source), link.tell)
    link.persist(
        partial(_send, link, root, entries, folder := f"uploads/{root.name}-{key}", is_mirror=True)
    )
    return folder


def sync(link: Link, local: Path, folder: str) -> None:
    """Copy a file or a folder into `folder`."""
    root, name = Path(os.path.realpath(local)), Path(os.path.abspath(local)).name
    with naming(local):
        if root.is_dir():
            entries, folder = listing.entries_of(root), os.path.join(folder, name)
        else:
            entries = [listing.entry_of(root, name)]
    link.persist(
        partial(_send, link, root, _sendable(root, entries, link.tell), folder, is_mirror=False)
    )


def get(link: Link, local: str, remote: str) -> Path:
    """Copy a file or a folder to a new `local`, or into it if it is a folder."""
    is_folder = local.endswith("/") or os.path.isdir(local)
    target = (
        Path(local, Path(remote.removeprefix("~")).name.replace("..", "") or "workspace")
        if is_folder
        else Path(local)
    )
    folders.check_unused(target)
    if stat.S_ISDIR(link.call("GET", "listing", path=remote)[0]["mode"]):
        with naming(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".spanloom-", dir=target.parent) as draft:
                download(link, remote, Path(draft, "all"))
                Path(draft, "all").rename(target)
    else:
        download(link, remote, target)
    return target


def download(link: Link, remote: str, target: Path) -> None:
    entries: list[Entry] = link.persist(partial(link.call, "GET", "listing", path=remote))
    root = Path(os.path.realpath(target))
    with progress.task("Downloading", sum(entry["size"] for entry in entries)) as advance:
        for entry in entries:
            with naming(target):
                path = listing.within(root, entry["name"])
                if stat.S_ISDIR(entry["mode"]):
                    path.mkdir(parents=True, exist_ok=True)
                elif stat.S_ISREG(entry["mode"]):
                    name = str(Path(remote, entry["name"]))
                    link.persist(partial(_receive, link, name, path, entry, advance))
                else:
                    link.tell(
                        f"{remote}/{entry['name']}: is left out, since it is not a plain file"
                    )


def _receive(link: Link, remote: str, path: Path, entry: Entry, advance: progress.Advance) -> None:
    piece = memoryview(bytearray(PIECE_BYTES))
    with (
        listing.replacing(path, entry) as file,
        link.request("GET", "file", {"path": remote}) as response,
    ):
        while size := response.readinto(piece):
            with naming(path):
                file.write(piece[:size])
            advance(size)
        if response.length:
            raise ConnectionError


def _is_source(path: Path) -> bool:
    is_made = path.name in (".git", "__pycache__") or path.suffix == ".loom"
    return not (is_made or os.path.exists(path / "pyvenv.cfg"))


def _sendable(root: Path, entries: list[Entry], tell: Tell) -> list[Entry]:
    kept = []
    for entry in entries:
        path = root / entry["name"]
        if entry["target"] and (real := Path(os.path.realpath(path))).is_relative_to(root):
            kept.append(entry | {"target": os.path.relpath(real, path.parent)})
        elif stat.S_ISDIR(entry["mode"]) or stat.S_ISREG(entry["mode"]):
            kept.append(entry)
        else:
            cause = "leads out of the folder" if entry["target"] else "is not a plain file"
            tell(f"{path}: is left out, since it {cause}")
    return kept


def _send(link: Link, root: Path, entries: list[Entry], folder: str, *, is_mirror: bool) -> None:
    numbers = link.call("POST", "listing", entries, path=folder, mirror=int(is_mirror))
    wanted = [entries[number] for number in numbers]
    total, head = sum(entry["size"] for entry in wanted), json.dumps(wanted).encode()

    def pieces(advance: progress.Advance) -> Iterator[bytes]:
        yield head
        for entry in wanted:
            path, left = root / entry["name"] if root.is_dir() else root, entry["size"]
            with naming(path), path.open("rb", buffering=0) as file:
                while left:
                    if not (piece := file.read(min(left, PIECE_BYTES))):
                        raise RemoteError(f"{path}: changed while it was being uploaded")
                    yield piece
                    advance(len(piece))
                    left -= len(piece)

    if wanted:
        query = {"path": folder, "head": len(head)}
        with (
            progress.task("Uploading", total) as advance,
            link.request("PUT", "files", query, pieces(advance), len(head) + total) as response,
        ):
            response.read()
    files = f"{len(wanted):,} changed file{'s' * (len(wanted) != 1)}"
    link.tell(f"{link.where.text}: uploaded {files} ({total / 1e6:,.1f} MB) to {folder}")
