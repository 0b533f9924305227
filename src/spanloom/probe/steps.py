"""Count this process's steps, and record only those that were selected."""

import time
from collections.abc import Callable

from spanloom.probe import _writer, feed
from spanloom.probe.control import OUTSIDE_STEPS, Control, mask_of

# What can end a step. A program that has several is counted by the last of them.
_SOURCES = ("optimizer", "span", "call")


class Steps:
    """A process with steps goes by its own. The others record while any of those does."""

    def __init__(self, control: Control) -> None:
        self.current = 0
        self.listeners: list[Callable[[int, int, bool], None]] = []
        self._control = control
        self._counts = [0] * len(_SOURCES)
        self._source = 0
        self.began_ns = time.monotonic_ns()
        self._is_within = False

    def watch(self) -> None:
        _writer.count_steps(self)

    def expect_spans(self) -> None:
        self._prefer(_SOURCES.index("span"))

    def _prefer(self, source: int) -> None:
        if source <= self._source:
            return
        self._source = source
        if self.current > self._counts[source]:
            if self._control.end_step and self.current > self._control.first_step:
                feed.notice("steps_recounted")
            self.current = self._control.steps_seen = self._counts[source]
        self._select()

    def end(self, source: str) -> None:
        """Listeners get the step's number, its start, and whether it was being recorded."""
        self._counts[index := _SOURCES.index(source)] += 1
        self._prefer(index)
        if (count := self._counts[self._source]) <= self.current:
            return
        ended = self.current, self.began_ns, _writer.is_enabled()
        self.current, self.began_ns = count, time.monotonic_ns()
        self._select()
        for listener in self.listeners:
            listener(*ended)

    def _select(self) -> None:
        control = self._control
        if not control.end_step:
            return
        control.steps_seen = max(control.steps_seen, self.current)
        is_within = control.first_step <= self.current < control.end_step
        _writer.heed(~mask_of(OUTSIDE_STEPS), not is_within)
        if is_within != self._is_within:
            self._is_within, change = is_within, 1 if is_within else -1
            control.set_pause(OUTSIDE_STEPS, control.add("within_steps", change) + change == 0)
        elif not is_within and not control.first_step and not control.within_steps:
            control.set_pause(OUTSIDE_STEPS, True)  # the first step was the only one
