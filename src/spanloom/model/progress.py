"""Long work reports its progress here. Nothing is shown unless a display is installed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def unseen(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda amount: None


display: ContextVar[Display] = ContextVar("display", default=unseen)


def task(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    return display.get()(label, total)
