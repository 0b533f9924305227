"""Entities, events and relationships, as Arm NN's backends send them, turned into rows."""

import hashlib
import itertools
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from spanloom.probe import arguments, feed

if TYPE_CHECKING:
    from spanloom.backends.profiling import Profiling

_MOST_ENDED = 1 << 16  # entities that are remembered after their end
_MOST_ANCESTORS = 8


class Relationship(Enum):
    RETENTION = 0
    """The tail belongs to the head: it is its `child`, or an `execution_of` it."""
    EXECUTION = 1
    """The head entity had the tail event, of the class in the attribute."""
    DATA = 2
    """The head's output feeds the tail."""
    LABEL = 3
    """The head entity's attribute has the tail label as its value."""


class Guids:
    def __init__(self) -> None:
        self._dynamic = itertools.count()

    def dynamic(self) -> int:
        """A new one."""
        return next(self._dynamic)

    @staticmethod
    def static(text: str) -> int:
        """The same for the same text in every run. Only these have the top bit set."""
        digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
        return int.from_bytes(digest) | 1 << 63


@dataclass
class _Entity:
    attributes: dict[str, str] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)
    sources: list[int] = field(default_factory=list)
    track: int | None = None
    is_open: bool = False
    began_ns: int = 0
    ended: tuple[int, int] | None = None  # track and time


class Timeline:
    """An entity's span runs from its `START` event to its `END`. Other events become marks.

    Label an entity and relate it before its start, which is stored at once.
    """

    START = Guids.static("class start_of_life")
    END = Guids.static("class end_of_life")

    def __init__(self, profiling: "Profiling") -> None:
        self._profiling, self._guids = profiling, profiling.guids
        self._labels = {self.START: "start_of_life", self.END: "end_of_life"}
        self._entities: dict[int, _Entity] = {}
        self._ended: OrderedDict[int, None] = OrderedDict()
        self._events: dict[int, tuple[int, int | None]] = {}

    def label(self, text: str) -> int:
        self._labels[guid := self._guids.static(text)] = text
        return guid

    def event_class(self, name: str) -> int:
        self._labels[guid := self._guids.static(f"class {name}")] = name
        return guid

    def entity(self, guid: int | None = None, **attributes: object) -> int:
        """`name` and `type` become a span's name and category, and the rest its arguments."""
        guid = self._guids.dynamic() if guid is None else guid
        self._find(guid).attributes |= {key: str(value) for key, value in attributes.items()}
        return guid

    def event(
        self, time_ns: int | None = None, track: int | None = None, guid: int | None = None
    ) -> int:
        """It means nothing until an `EXECUTION` relationship gives its entity and class."""
        guid = self._guids.dynamic() if guid is None else guid
        track = None if track is None else self._profiling.checked(track)
        self._events[guid] = time.monotonic_ns() if time_ns is None else int(time_ns), track
        return guid

    def relationship(
        self, kind: Relationship, head: int, tail: int, attribute: int | None = None
    ) -> None:
        label = "child" if attribute is None else self._labels[attribute]
        if kind is Relationship.LABEL:
            self._find(head).attributes[label] = self._labels[tail]
        elif kind is Relationship.EXECUTION:
            self._happen(head, label, *self._events.pop(tail))
        elif kind is Relationship.DATA or label == "connection":
            self._find(tail).sources.append(head)
        else:
            self._find(tail).owners[label] = head

    def record(
        self, entity: int, event_class: int, time_ns: int | None = None, track: int | None = None
    ) -> None:
        """An event and its relationship, in one."""
        self.relationship(Relationship.EXECUTION, entity, self.event(time_ns, track), event_class)

    def commit(self) -> None:
        self._profiling.commit()

    def _find(self, guid: int) -> _Entity:
        if guid not in self._entities:
            self._entities[guid] = _Entity()
        return self._entities[guid]

    def _forget_later(self, guid: int) -> None:
        self._ended[guid] = None
        self._ended.move_to_end(guid)
        if len(self._ended) > _MOST_ENDED:
            oldest, _ = self._ended.popitem(last=False)
            if not self._entities[oldest].is_open:
                del self._entities[oldest]

    def _happen(self, guid: int, what: str, time_ns: int, track: int | None) -> None:
        entity, profiling = self._find(guid), self._profiling
        if what == "end_of_life":
            if entity.is_open and entity.track is not None:
                if time_ns < entity.began_ns:
                    raise ValueError(f"the entity {guid} ends before it starts")
                profiling.queue("ended", (f"{guid}@{entity.began_ns}", time_ns))
                entity.is_open, entity.ended = False, (entity.track, time_ns)
            self._forget_later(guid)
            return
        args = self._attributes(entity)
        name, category = args.pop("name", ""), args.pop("type", "")
        if track is None:
            track = (
                profiling.track(profiling.item, "timeline")
                if entity.track is None
                else entity.track
            )
        if what != "start_of_life":
            profiling.mark(track, what, time_ns, category=category, args={"entity": name, **args})
        elif profiling.is_enabled:
            entity.track, entity.is_open, entity.began_ns = track, True, time_ns
            row = track, name or category, category, time_ns, None, None, arguments.encode(args)
            profiling.queue("began", (f"{guid}@{time_ns}", row))
            self._link(guid, entity, (track, time_ns))

    def _attributes(self, entity: _Entity) -> dict[str, str]:
        """An execution has those of what it executes, and that has its parent's name."""
        found = dict(entity.attributes)
        if (guid := entity.owners.get("execution_of")) is not None:
            found = self._find(guid).attributes | found
            for _ in range(_MOST_ANCESTORS):
                if "name" in found or (guid := self._find(guid).owners.get("child")) is None:
                    break
                found |= {k: v for k, v in self._find(guid).attributes.items() if k == "name"}
        if (guid := entity.owners.get("child")) is not None:
            parent = self._find(guid).attributes
            found.setdefault("parent", parent.get("name", parent.get("type", "")))
        return found

    def _link(self, guid: int, entity: _Entity, start: tuple[int, int]) -> None:
        for source in entity.sources:
            if end := self._find(source).ended:
                flow_id = f"{self._profiling.item}:{source}:{guid}:{start[1]}"
                for role, (track, time_ns) in ((feed.FLOW_START, end), (feed.FLOW_FINISH, start)):
                    self._profiling.queue("flow_ends", (track, "", "data", time_ns, role, flow_id))
