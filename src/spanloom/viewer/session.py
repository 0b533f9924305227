"""What the page can ask, and the scene that answers: the latest, if the trace is still growing."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from spanloom.model import progress
from spanloom.model.errors import SpanloomError, TraceError
from spanloom.viewer.asked import Asked
from spanloom.viewer.jobs import Jobs, check

if TYPE_CHECKING:
    from spanloom.viewer.scene import Scene, Snapshot
    from spanloom.viewer.sql_box import SqlBox

# Each is a function of a scene and a request, in a module that loads when it is first asked for.
_QUESTIONS = {
    "frame": "frames",
    "pick": "frames",
    "sample": "frames",
    "details": "details",
    "flows": "details",
    "search": "search",
    "count": "search",
    "sightings": "search",
    "totals": "area",
    "steps": "report",
    "summary": "report",
    "summary_so_far": "report",
}
# Of these, a page wants only its latest.
_SLOW = ("flows", "search", "count", "sightings", "totals", "sql")
_LEAST_REST_S, _MOST_REST_S = 0.25, 3
_REST_PER_WORK = 2  # the recorded program needs the machine more than we do


class Session:
    def __init__(self) -> None:
        self._scene: Scene | None = None
        self._generation, self._jobs = 0, Jobs()
        self._is_settled = threading.Event()
        self._following = threading.Lock()
        self._next_s = 0.0
        self._task: dict[str, Any] = {"label": "Opening", "done": 0, "total": None}
        self._sql_box: SqlBox | None = None
        self._failure = "the viewer is closed"

    def load(self, snapshot: Callable[[], "Snapshot"]) -> None:
        """Requests wait until this has ended."""
        shown = progress.display.get()

        @contextmanager
        def display(label: str, total: int | None) -> Iterator[progress.Advance]:
            task = self._task = {"label": label, "done": 0, "total": total}
            with shown(label, total) as advance_shown:

                def advance(amount: int) -> None:
                    task["done"] += amount
                    advance_shown(amount)

                yield advance

        earlier = progress.display.set(display)
        try:
            self._show(snapshot)
            from spanloom.viewer.sql_box import SqlBox

            self._sql_box = SqlBox()
        except SpanloomError as error:
            self._failure = str(error)
            raise
        finally:
            progress.display.reset(earlier)
            self._is_settled.set()

    def close(self) -> None:
        self._is_settled.set()
        self._jobs.close()
        scene, self._scene = self._scene, None
        with ExitStack() as closing:
            if scene:
                closing.callback(scene.close)
            if self._sql_box:
                self._sql_box.close()

    def answer(self, question: str, asked: Asked) -> object:
        """Raises `ValueError` for a request that the page would not make."""
        if question == "progress":
            return self._task
        self._is_settled.wait()
        self._current()
        with self._jobs.doing((question, asked.text("page")) if question in _SLOW else object()):
            if question == "outline":
                return self._outline(asked.number("known"), asked.has("whole"))
            scene = self._current()
            if question == "sql" and self._sql_box:
                return self._sql_box.run(scene, asked)
            if question not in _QUESTIONS:
                raise ValueError("there is no such request")
            module = import_module(f"spanloom.viewer.{_QUESTIONS[question]}")
            answer = getattr(module, question)(scene, asked)
            scene.index.limit_memory()
            return answer

    def _current(self) -> "Scene":
        if not (scene := self._scene):
            raise TraceError(self._failure)
        return scene

    def _outline(self, known: int, is_whole: bool) -> dict[str, Any]:
        """A growing trace is read again only when a page asks, so unseen it costs nothing."""
        if (known == self._generation or is_whole) and self._current().snapshot.reopen:
            while not is_whole and time.monotonic() < self._next_s:
                time.sleep(0.05)
                check()
            with self._following:
                reopen = self._current().snapshot.reopen
                if reopen and (known == self._generation or is_whole):
                    self._show(partial(reopen, is_whole))
        generation, scene = self._generation, self._current()
        return scene.index.outline | {
            "name": os.path.basename(os.path.abspath(scene.trace.name)),
            "path": scene.trace.name,
            "generation": generation,
            "is_live": bool(scene.snapshot.reopen),
        }

    def _show(self, snapshot: Callable[[], "Snapshot"]) -> None:
        began_s, opened = time.monotonic(), snapshot()
        from spanloom.viewer.scene import Scene

        self._scene = Scene(opened)
        self._generation += 1
        ended_s = time.monotonic()
        rest_s = _REST_PER_WORK * (ended_s - began_s)
        self._next_s = ended_s + min(max(rest_s, _LEAST_REST_S), _MOST_REST_S)
