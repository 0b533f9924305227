"""Change a library as the program imports it, and change it back."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from spanloom.probe import feed


class Patches(ExitStack):
    """Closing it undoes them."""

    def __init__(self, item: str) -> None:
        super().__init__()
        self._item = item

    def replace(self, owner: object, name: str, value: object) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def after_import(self, name: str, use: Callable[[Any], None]) -> None:
        def use_safely(module: ModuleType) -> None:
            with feed.guarded(self._item):
                use(module)

        if module := sys.modules.get(name):
            use_safely(module)
        else:
            sys.meta_path.insert(0, finder := _Finder(name, use_safely))
            self.callback(finder.remove)


class _Finder(MetaPathFinder):
    def __init__(self, name: str, use: Callable[[ModuleType], None]) -> None:
        self._name, self.use = name, use

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == self._name:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    spec.loader = spec.loader and _Loader(spec.loader, self)
                    return spec
        return None

    def remove(self) -> None:
        # A new list, since another thread's import may be going through this one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


class _Loader(Loader):
    def __init__(self, inner: Loader, finder: _Finder) -> None:
        self._inner, self._finder = inner, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._inner.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        self._finder.remove()
        self._finder.use(module)
