"""The fields of a request, checked: they reach compiled loops and SQL."""

from typing import Any

_TIME_LIMIT = 1 << 63


class SupersededError(Exception):
    """A newer request of the same kind came from the same page."""


class Asked:
    """Each method raises `ValueError` for a field that is missing or out of range."""

    def __init__(self, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise ValueError("expected an object")
        self._fields = fields

    def has(self, name: str) -> bool:
        return bool(self._fields.get(name))

    def number(self, name: str, low: int = -_TIME_LIMIT, high: int = _TIME_LIMIT - 1) -> int:
        return _number(name, self._fields.get(name), low, high)

    def tracks(self) -> list[int]:
        return [_number("tracks", each, -(1 << 31), 1 << 31) for each in self._list("tracks")]

    def text(self, name: str) -> str:
        if not isinstance(value := self._fields.get(name, ""), str) or "\0" in value:
            raise ValueError(f"{name} must be text")
        return value.encode(errors="replace").decode()

    def part(self, name: str) -> "Asked":
        return Asked(self._fields.get(name))

    def parts(self, name: str, most: int) -> list["Asked"]:
        if len(listed := self._list(name)) > most:
            raise ValueError(f"{name} may hold {most} at most")
        return list(map(Asked, listed))

    def _list(self, name: str) -> list[Any]:
        if not isinstance(value := self._fields.get(name), list):
            raise ValueError(f"{name} must be a list")
        return value


def _number(name: str, value: Any, low: int, high: int) -> int:
    if type(value) not in (int, str) or not low <= (number := int(value)) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return number
