"""Convert and analyse files on Dask's workers, with the code that would run here.

Workers must see the files at the same paths. They need not share our cache: a conversion is small,
and is sent back.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import spanloom
from spanloom.analysis.answers import Tables
from spanloom.analysis.catalogue import tables_of
from spanloom.analysis.workbook import Scope
from spanloom.api import conversion
from spanloom.api.opening import open_any
from spanloom.model import progress
from spanloom.model.errors import NotATraceError, SettingsError, SpanloomError, TraceError
from spanloom.model.lean import allow_heavy_imports
from spanloom.store import cache, folders, manifest
from spanloom.store.stored import StoredTrace

_WAIT_S = 10


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address

    def convert(self, paths: Sequence[Path]) -> None:
        """Put in our cache those that are traces, and are not there yet."""
        versions = {path: conversion.version_of(str(path)) for path in paths if path.is_file()}
        keys = {path: conversion.key_of(str(path), version) for path, version in versions.items()}
        missing = [path for path, key in keys.items() if not cache.path_of(key).exists()]
        calls = [(os.path.abspath(path), versions[path]) for path in missing]
        for number, files in self._map("Reading", _converted, calls):
            if files:
                cache.Entry(keys[missing[number]], partial(_unpack, files)).close()

    def run(
        self, trace: StoredTrace, scopes: Sequence[Scope], names: Sequence[str]
    ) -> list[Tables]:
        """A source that came from no file, such as a recording, is analysed here."""
        origins = {n: origin for n in range(len(scopes)) if (origin := trace.origin_of(n))}
        calls = [
            (str(origin), conversion.version_of(str(origin)), scopes[number], names)
            for number, origin in origins.items()
        ]
        numbers = list(origins)
        found = {numbers[at]: tables for at, tables in self._map("Analysing", _analysed, calls)}
        return [found.get(n) or tables_of(trace, n, scope, names) for n, scope in enumerate(scopes)]

    def _map(
        self, label: str, work: Callable[..., Any], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Any]]:
        """Each call's number and result, as they come. Dask repeats what a dead worker had."""
        if not calls:
            return
        allow_heavy_imports()
        try:
            import distributed
        except ImportError as error:
            raise SettingsError(
                "a cluster needs Dask: install spanloom's extra `cluster`"
            ) from error
        try:
            client = distributed.Client(self._address, timeout=_WAIT_S, set_as_default=False)
            with client, progress.task(label, len(calls)) as advance:
                client.wait_for_workers(1, timeout=6 * _WAIT_S)
                futures = {
                    client.submit(_checked, spanloom.__version__, work, *call, pure=False): number
                    for number, call in enumerate(calls)
                }
                for future in distributed.as_completed(list(futures), loop=client.loop):
                    result, number = future.result(), futures.pop(future)
                    future.release()
                    advance(1)
                    yield number, result
        except SpanloomError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            raise SettingsError(f"cluster {self._address}: {cause}") from error


def _checked(
    release: str, work: Callable[..., Any], path: str, version: tuple[int, ...], *rest: Any
) -> Any:
    if release != spanloom.__version__:
        raise SettingsError(f"a worker has spanloom {spanloom.__version__}, and this is {release}")
    # Another machine may number files and their changes otherwise, but not their sizes and dates.
    if (conversion.version_of(path) or ())[1:3] != version[1:3]:
        raise TraceError(f"{path}: a worker sees another version of it")
    return work(path, *rest)


def _converted(path: str) -> dict[str, bytes]:
    try:
        opened = open_any(path)
    except NotATraceError:
        return {}
    with closing(opened):
        names = [*manifest.files(opened.stored.manifest), manifest.FILE_NAME]
        return {name: (opened.stored.folder / name).read_bytes() for name in names}


def _analysed(path: str, scope: Scope, names: Sequence[str]) -> Tables:
    with closing(open_any(path)) as opened:
        return tables_of(opened.stored, 0, scope, names)


def _unpack(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        folders.write_durably(folder / os.path.basename(name), content)
