"""What a shell offers for an option's value. Click does the rest."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def among(*words: str) -> Callable[[object, object, str], list[str]]:
    return lambda context, parameter, typed: _matching(words, typed)


def paths(context: object, parameter: object, typed: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, type="file")]


def items(context: object, parameter: object, typed: str) -> list[str]:
    from spanloom.backends import registry

    return _matching(registry.names(), typed)


def item_options(context: object, parameter: object, typed: str) -> list[str]:
    from spanloom.backends import registry

    names: list[str] = []
    for item in items(context, parameter, typed.partition(".")[0]):
        with suppress(Exception):  # another package's item may fail to load
            names += [f"{item}.{option}" for option in registry.load(item).options]
    return _matching(names, typed)


def _matching(words: Iterable[str], typed: str) -> list[str]:
    return [word for word in words if word.lower().startswith(typed.lower())]
