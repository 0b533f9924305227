"""Find a PyTorch program's steps: each ends with its optimizer's."""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from spanloom.inject import Stop
from spanloom.inject.patching import Patches
from spanloom.probe import _writer


class _Leader:
    """The first optimizer counts, until it is gone or another steps twice without it."""

    def __init__(self) -> None:
        self._leader: Callable[[], object] = lambda: None
        self._since: weakref.WeakSet[object] = weakref.WeakSet()

    def ends_step(self, optimizer: object) -> bool:
        if self._leader() not in (None, optimizer) and optimizer not in self._since:
            self._since.add(optimizer)
            return False
        self._leader = weakref.ref(optimizer)
        self._since.clear()
        return True


def _is_nested(step: FrameType) -> bool:
    """Whether another optimizer's step made this one, as a subclass or a wrapper does."""
    frame = step.f_back
    while frame and frame.f_code is not step.f_code:
        frame = frame.f_back
    return frame is not None


def install() -> Stop:
    patches, leader = Patches("steps"), _Leader()

    def hook_into(torch: Any) -> None:
        def stepped(optimizer: object, *_: object) -> None:
            if torch.compiler.is_compiling():
                return
            if _is_nested(sys._getframe(1)):
                return
            if (attachment := _writer.attached()) and leader.ends_step(optimizer):
                attachment.steps.end("optimizer")

        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        patches.callback(register(stepped).remove)

    patches.after_import("torch", hook_into)
    return patches.close
