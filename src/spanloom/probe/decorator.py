"""Wrap a function so that a span covers each run of it, not the making of its coroutine."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

Args = dict[str, object]


def decorate(
    function: Any,
    name: object,
    args: Args,
    named: Callable[[object, Args], AbstractContextManager[Any]],
) -> Any:
    if isinstance(function, classmethod | staticmethod):
        return type(function)(decorate(function.__func__, name, args, named))
    if isinstance(function, type):
        raise TypeError("span decorates functions and methods, not classes")
    if name is None:
        name = getattr(function, "__qualname__", type(function).__qualname__)

    def plain(*positional: Any, **keywords: Any) -> Any:
        with named(name, args):
            return function(*positional, **keywords)

    async def coroutine(*positional: Any, **keywords: Any) -> Any:
        with named(name, args):
            return await function(*positional, **keywords)

    def generator(*positional: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        with named(name, args):
            return (yield from function(*positional, **keywords))

    async def async_generator(*positional: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        with named(name, args):
            inner = function(*positional, **keywords)
            step = inner.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    wrapper: Callable[..., Any] = plain
    bodies = function, type(function).__call__
    if any(map(inspect.iscoroutinefunction, bodies)):
        wrapper = coroutine
    elif any(map(inspect.isgeneratorfunction, bodies)):
        wrapper = generator
    elif any(map(inspect.isasyncgenfunction, bodies)):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
