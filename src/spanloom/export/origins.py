"""What a trace was made from, so that a folder that holds both counts it once.

An origin is a file or a recording. A part of one has a slash and a digest added, like a path.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from spanloom.store import manifest


def of_stored(held: manifest.Manifest) -> list[str]:
    pairs = zip(held["sources"], manifest.identities(held), strict=True)
    return [origin for source, own in pairs for origin in listed_in(source) or [own]]


def of_files(paths: Iterable[Path]) -> list[str]:
    """Less those that are missing."""
    found = []
    for path in paths:
        with suppress(OSError, ValueError):
            if path.is_file():
                with path.open("rb") as file:
                    found.append(
                        manifest.file_identity(path.name, manifest.stamp_of(file.fileno()))
                    )
    return list(dict.fromkeys(found))


def of_export(header: Mapping[str, Any] | None, numbers: Sequence[int]) -> list[str]:
    """`numbers` are those of the slices at hand, if the file is read with others of its set."""
    if not header:
        return []
    match header.get("slice"):
        case [number, total] if total != (len(numbers) or 1):
            choices = ((header.get("set"), each) for each in numbers or [number])
            return [part for choice in choices for part in parts_of(listed_in(header), choice)]
    return listed_in(header)


def parts_of(origins: Iterable[str], choice: object) -> list[str]:
    digest = hashlib.blake2b(ascii(choice).encode(), digest_size=8).hexdigest()
    return [f"{origin}/{digest}" for origin in origins]


def is_part(origin: str) -> bool:
    return "/" in origin


def wholes_of(origin: str) -> Iterator[str]:
    """Itself, and all that it is a part of."""
    return accumulate(origin.split("/"), "{}/{}".format)


def note(folder: Path, origins: list[str]) -> None:
    """In a new trace of one source, before it is put in place."""
    held = manifest.read(folder)
    if origins and origins != manifest.identities(held):
        held["sources"][0]["of"] = origins
        manifest.write(folder, held["sources"], held.get("job"))


def listed_in(holder: Mapping[str, Any]) -> list[str]:
    """In an export's header, or a manifest's source."""
    return list(map(str, found)) if isinstance(found := holder.get("of"), list) else []
