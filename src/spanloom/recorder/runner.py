"""Run each backend in a process of its own, which writes to a ring as a program does.

So one that raises, hangs or crashes takes nothing with it, and all outlive a dead recorder.
"""

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

from spanloom.backends import Backend, Launch, Profiling, Unavailable, registry
from spanloom.model import units
from spanloom.model.errors import SettingsError
from spanloom.probe import _writer, control, feed
from spanloom.recorder.rings import ENDING, RingFolder, is_readable
from spanloom.recorder.settings import Settings

Reply = Callable[..., None]


class Child(NamedTuple):
    item: str
    pid: int
    replies: int


def start(item: str, rings: RingFolder, spool: str, launch: Launch) -> Child:
    return _fork(item, partial(_run, item, rings, spool, launch))


def gather(backends: list[Child], settings: Settings, launch: Launch) -> list[tuple[str, str]]:
    """Add what each backend asks of the launch. Returns notices about those that cannot run."""
    for option in settings.options:
        if (item := option.rpartition(".")[0]) not in settings.chosen_items:
            raise SettingsError(f"{option}: the item {item} is not being recorded")
    for item in settings.without:
        registry.find(item)
    notices = []
    for backend in backends:
        reply = _hear(backend)
        if "refused" in reply:
            raise SettingsError(reply["refused"])
        if "launch" in reply:
            launch.merge(reply["launch"])
        else:
            notices.append((reply["kind"], f"{backend.item}: {reply['reason']}"))
    return notices


def end(backends: list[Child]) -> None:
    """With whatever they started. Until they are waited for, their ids are nobody else's."""
    for backend in backends:
        with suppress(ProcessLookupError):
            os.killpg(backend.pid, signal.SIGKILL)


def survey(items: list[str]) -> list[dict[str, Any]]:
    """Each item's description, options and counters, or the reason that it has none."""
    children = [_fork(item, partial(_describe, item)) for item in items]
    return [{"item": child.item} | _hear(child) for child in children]


def _fork(item: str, work: Callable[[Reply], None]) -> Child:
    replies, reply_end = os.pipe()
    if not (pid := os.fork()):
        _become_backend(reply_end, work)
    os.close(reply_end)
    return Child(item, pid, replies)


def _become_backend(reply_end: int, work: Callable[[Reply], None]) -> NoReturn:
    def reply(**said: object) -> None:
        with suppress(BrokenPipeError):
            os.write(reply_end, json.dumps(said).encode() + b"\n")

    try:
        os.setsid()
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)) or number == signal.SIGALRM:
                signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler sends it to all of a job
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.set_wakeup_fd(-1)
        os.closerange(3, reply_end)
        os.closerange(reply_end + 1, 1 << 20)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # standard output is the program's
        gc.enable()
        try:
            work(reply)
        except SettingsError as error:
            reply(refused=str(error))
        except Unavailable as error:
            reply(kind="item_unavailable", reason=str(error))
        except BaseException as error:
            reply(kind="item_failed", reason=feed.describe(error))
        sys.stdout.flush()
    finally:
        os._exit(0)


def _hear(child: Child) -> dict[str, Any]:
    """All that it says, up to its answer. It may ask for more time."""
    heard: dict[str, Any] = {"patience_s": Backend.patience_s}
    with open(child.replies, "rb", buffering=0) as replies:
        while not heard.keys() & {"refused", "reason", "launch", "counters"}:
            is_ready = is_readable(child.replies, heard["patience_s"] + 1)
            if not (line := is_ready and replies.readline()):
                os.kill(child.pid, signal.SIGKILL)
                return heard | {"kind": "item_failed", "reason": "it hung or crashed"}
            heard |= json.loads(line)
    return heard


def _create(item: str, settings: Settings, spool: str, reply: Reply) -> tuple[Backend, Profiling]:
    signal.alarm(round(Backend.patience_s))  # by default it ends the process, GIL or not
    kind = registry.load(item)
    options = {"period": str(settings.period or kind.period_s), **kind.options}
    reply(patience_s=kind.patience_s, description=kind.description(), options=options)
    spelled = {name.lower(): name for name in options}
    for name, value in settings.options_of(item).items():
        if name not in spelled:
            raise SettingsError(f"{item}.{name}: unknown; {units.suggestion(name, options)}")
        options[spelled[name]] = value
    profiling = Profiling(item, options, settings.counters, spool, kind.patience_s)
    profiling.keep_alive()
    return kind(profiling), profiling


def _describe(item: str, reply: Reply) -> None:
    _, profiling = _create(item, Settings(), "", reply)
    reply(counters=profiling.directory(), notices=profiling.early_notices)


def _attach(rings: RingFolder) -> None:
    os.environ[_writer.VARIABLE] = str(rings.path)
    _writer.restart(is_backend=True)
    del os.environ[_writer.VARIABLE]


def recover(item: str, rings: RingFolder, reply: Reply) -> None:
    """In a process of its own. `reply` is first called once the recorder would wait for it."""
    _attach(rings)
    feed.send("backend", [[item, Backend.patience_s]])
    with feed.guarded(item, BaseException):
        spool = os.path.realpath(rings.trace / rings.spool_name)
        backend, profiling = _create(item, rings.settings, spool, reply)
        backend.recover()
        profiling.commit()
    feed.send("backend", [None])


def _run(item: str, rings: RingFolder, spool: str, launch: Launch, reply: Reply) -> None:
    ending = os.open(rings.path / ENDING, os.O_RDWR)
    _attach(rings)
    backend, profiling = _create(item, rings.settings, spool, reply)
    backend.prepare(launch)
    changes = launch.changes()
    feed.send("backend", [[item, backend.patience_s]])
    reply(launch=changes)
    signal.alarm(0)
    page = rings.control

    def is_over(patience_s: float) -> bool:
        is_readable(ending, patience_s)
        return page.has_pause(control.ENDING) or not page.has_recorder()

    def call(method: Callable[[], None]) -> None:
        profiling.keep_alive()
        method()
        profiling.commit()
        signal.alarm(0)

    while not page.pid:
        if is_over(0.002) and not page.pid:
            return
    with feed.guarded(item, BaseException):
        call(partial(backend.start, page.pid))
        due_s, is_last = time.monotonic(), False
        while not is_last:
            call(backend.sample)
            due_s = max(due_s + profiling.period_s, time.monotonic())
            is_last = is_over(due_s - time.monotonic())
        call(backend.sample)
        call(backend.stop)
    profiling.commit()
    feed.send("backend", [None])
    page.wake()
