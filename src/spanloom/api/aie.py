"""Decode raw AI Engine words, with what the user knows of them, into a `.loom`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spanloom.export import origins
from spanloom.formats.aie.context import Choices
from spanloom.formats.aie.reader import read_files
from spanloom.formats.tracks import TrackList
from spanloom.model.notices import Notices
from spanloom.store import folders
from spanloom.store.writer import TraceWriter


def decode(paths: Sequence[Path], target: Path, choices: Choices) -> None:
    def fill(folder: Path) -> None:
        tracks, notices, metadata = TrackList(), Notices(), dict[str, Any]()
        with TraceWriter(folder) as writer:
            for batch in read_files(paths, tracks, notices, metadata, choices=choices):
                writer.add(batch)
            writer.add(tracks.batch())
            writer.add(notices.batch())
            writer.finish(paths[0].name, "aie", metadata)
        origins.note(folder, origins.of_files(paths))

    folders.create(target, fill)
