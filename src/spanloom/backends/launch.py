"""What a backend may change about the program's start."""

import json
import os
import shutil
from collections.abc import Sequence
from typing import Any

from spanloom import inject


class Launch:
    def __init__(
        self, parent_pid: int, *, is_running: bool, command: Sequence[str] = (), directory: str = ""
    ) -> None:
        self.command = tuple(command)
        """The program and its arguments, unless it `is_running`."""
        self.directory = directory
        """Where it starts; empty for the current directory."""
        self.parent_pid = parent_pid
        """The process that is about to start the program, or the program if it `is_running`."""
        self.is_running = is_running
        """Whether the program records itself, through `spanloom.record`."""
        self.environment: dict[str, str] = {}
        """Variables to set for the program."""
        self.wrapper: list[str] = []
        self._hooks: list[tuple[str, dict[str, Any]]] = []

    def inject(self, hook: str, /, **arguments: object) -> None:
        """Call `module:function` with these JSON values in each of the job's Python processes.

        It is called at start-up. If it returns a function, that is called at the end.
        """
        if (hook, arguments) not in self._hooks:
            self._hooks.append((hook, arguments))

    def wrap(self, words: Sequence[str]) -> None:
        """Put another tool's words before the command. The program's own status still counts."""
        if words and not shutil.which(words[0]):
            raise FileNotFoundError(f"{words[0]} is not a program on PATH")
        self.wrapper = [*map(str, words), *self.wrapper]

    def changes(self) -> dict[str, Any]:
        """Raises here whatever would keep the program from starting."""
        environment = {str(name): str(value) for name, value in self.environment.items()}
        if any("=" in name or "\0" in name + value for name, value in environment.items()):
            raise ValueError("a variable's name or value is not valid")
        hooks = json.loads(json.dumps(self._hooks))
        return {"environment": environment, "wrapper": self.wrapper, "hooks": hooks}

    def merge(self, changes: dict[str, Any]) -> None:
        self.environment |= changes["environment"]
        self.wrap(changes["wrapper"])
        for hook, arguments in changes["hooks"]:
            self.inject(hook, **arguments)

    def variables(self) -> dict[str, str]:
        if not self._hooks:
            return self.environment | {inject.VARIABLE: "[]"}
        paths = [inject.STARTUP, self.environment.get("PYTHONPATH", os.getenv("PYTHONPATH"))]
        return self.environment | {
            inject.VARIABLE: json.dumps(self._hooks),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
