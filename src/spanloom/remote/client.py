"""Start a job on some hosts, fetch its trace, and steer it meanwhile."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from spanloom.model.errors import RemoteError, SettingsError, SpanloomError, TraceError, naming
from spanloom.recorder.settings import Settings
from spanloom.remote import address, clocks, ticket, transfer
from spanloom.remote.following import SHOWN, Follower
from spanloom.remote.link import Link, RefusedError, Tell
from spanloom.remote.protocol import OUTPUTS, Request
from spanloom.store import folders, manifest

Result = TypeVar("Result")

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_KILLING_PRESSES = 3
_GRACE_S, _UNHEARD_S = 10, 4


class Client:
    """It has one connection to each host, since ssh may ask for a password for each."""

    def __init__(self, hosts: Sequence[str], tell: Tell, patience_s: float) -> None:
        self.links = [Link(address.parse(host), tell, patience_s) for host in hosts]
        if len({link.where.text for link in self.links}) < len(hosts):
            raise SettingsError("a host is named twice")
        self._followers: list[Follower] = []
        self._cleanups = ExitStack()

    def close(self) -> None:
        self._cleanups.close()
        for link in self.links:
            link.close()

    def start(self, settings: Settings, upload: Path | None) -> tuple[Path, list[str]]:
        """The trace, and the jobs' ids. Nothing starts until every host has answered."""
        if settings.output:
            if ticket.exists(trace := Path(settings.output)):
                raise TraceError(f"{trace}: already exists; `spanloom fetch {trace}` resumes it")
            folders.check_unused(trace)
        for link in self.links:
            link.call("GET", "status")
        uploads = _at_once(
            [partial(transfer.mirror, link, upload) for link in self.links if upload]
        )
        jobs = [os.urandom(6).hex() for _ in self.links]
        followers, started = self._take_charge(jobs), list[Follower]()
        held = self._issue(trace := settings.trace_path(), jobs, settings.command, asdict(settings))
        try:
            for link, folder in zip(self.links, held.traces(trace), strict=True):
                if len(jobs) > 1:
                    link.persist(partial(clocks.measure, link, folder))
            for number, follower in enumerate(followers):
                place = {"SPANLOOM_HOST_INDEX": str(number), "SPANLOOM_HOST_COUNT": str(len(jobs))}
                directory = uploads[number] if uploads else ""
                request = _request(settings.command, directory, place, asdict(settings))
                started.append(follower)
                follower.is_following = True
                follower.link.persist(partial(follower.link.call, "PUT", follower.path, request))
                follower.link.persist(follower.send_orders)
                follower.is_following = False
        except SpanloomError as error:
            for follower in started[:-1]:
                with suppress(SpanloomError):
                    _stop(follower)
                    follower.ask("DELETE")
            shutil.rmtree(trace)
            if started and not isinstance(error, RefusedError):
                raise RemoteError(
                    f"{error}; the job may have started there: see `spanloom jobs`"
                ) from error
            raise
        return trace, jobs

    def adopt(self, job: str, output: Callable[[list[str]], Path]) -> Path:
        """Begin a trace for a job that nobody has fetched from."""
        found = self.links[0].call("GET", f"jobs/{job}")
        if found["settings"] is None:
            raise RemoteError(f"{job}: is a command that records nothing")
        self._issue(trace := output(found["command"]), [job], found["command"], found["settings"])
        return trace

    def fetch(self, trace: Path, *, is_discarded: bool = False) -> int | None:
        """Follow the jobs to their end, and make the trace whole. An empty one is removed."""
        held = ticket.read(trace)
        followers = self._followers or self._take_charge(held.jobs)
        with ticket.claiming(trace):
            if len(followers) > 1 and (trace / manifest.FILE_NAME).exists():
                return _tidy(trace, held)
            members = zip(followers, held.traces(trace), strict=True)
            try:
                results = _at_once(
                    [partial(self._mirror, *each, held, is_discarded) for each in members]
                )
            except RefusedError as error:
                if error.status in (404, 409) and _is_bare(trace, held):
                    shutil.rmtree(trace)
                elif error.status == 404:
                    advice = f"`spanloom stop --discard {trace}` finishes the trace as it is"
                    raise RemoteError(f"{error}; {advice}") from error
                raise
            except SpanloomError as error:
                raise type(error)(f"{error}; `spanloom fetch {trace}` resumes") from error
            if not any(has_rows for _, has_rows in results):
                shutil.rmtree(trace)
                return next(filter(None, (status for status, _ in results)), 1)
            if len(followers) > 1:
                _merge(trace, held)
            return _tidy(trace, held)

    def run(self, command: list[str]) -> int | None:
        """Without recording it."""
        (follower,) = self._take_charge([owner := os.urandom(6).hex()])
        follower.link.call("PUT", follower.path, _request(command, "", {}, None))
        status = follower.follow(owner)
        follower.ask("DELETE")
        return status

    def order(self, jobs: Sequence[str], word: str) -> None:
        _at_once([partial(each.ask, "POST", "/orders", word=word) for each in self._of(jobs)])

    def stop(self, jobs: Sequence[str], *, discard: bool) -> None:
        followers = self._of(jobs)
        _at_once([partial(_stop, follower) for follower in followers])
        for follower in followers if discard else ():
            follower.ask("DELETE")

    def _of(self, jobs: Sequence[str]) -> list[Follower]:
        return [
            Follower(link, job, f"[{link.where.text}] " * (len(jobs) > 1))
            for link, job in zip(self.links, jobs, strict=True)
        ]

    def _take_charge(self, jobs: Sequence[str]) -> list[Follower]:
        """From now on, signals are the jobs'."""
        self._followers = followers = self._of(jobs)
        self._cleanups.enter_context(_forwarding(followers))
        for link in self.links:
            link.has_company = lambda: any(
                f.is_following and not f.link.is_broken for f in followers
            )
        return followers

    def _issue(
        self, trace: Path, jobs: list[str], command: list[str], settings: Any
    ) -> ticket.Ticket:
        hosts = [link.where.text for link in self.links]
        profile = {key: value for key, value in settings["profile"].items() if key != "app_env"}
        settings = settings | {"environment": {}, "profile": profile}  # those may be secrets
        ticket.create(
            trace, held := ticket.Ticket(os.urandom(16).hex(), hosts, jobs, command, settings)
        )
        return held

    def _mirror(
        self, follower: Follower, folder: Path, held: ticket.Ticket, is_discarded: bool
    ) -> tuple[int | None, bool]:
        """The job's status, and whether it recorded anything. The host forgets it last."""
        from spanloom.remote.mirror import Mirror
        from spanloom.store.ledger import Keep

        link, found, has_rows = follower.link, manifest.read(folder), True
        status = found["job"]["exit_status"]
        if "recording" in found:
            keep = Keep.of(Settings(**held.settings).kept)
            with naming(folder), closing(Mirror(folder, keep, link.where.text)) as mirror:
                if not is_discarded:
                    status = follower.follow(held.owner, mirror, folder)
                for kept in (follower.ask("GET") or {}).get("folders", ()):
                    if (name := Path(kept).name).isalnum():
                        transfer.download(link, kept, folder / name)
                has_rows = not mirror.is_empty
                mirror.finish(status)
        follower.ask("DELETE")
        return status, has_rows


def _request(
    command: list[str], directory: str, environment: dict[str, str], settings: Any
) -> Request:
    terminals = [name for number, name in enumerate(OUTPUTS, 1) if os.isatty(number)]
    if terminals:
        columns, lines = shutil.get_terminal_size()
        environment |= {
            "TERM": os.environ.get("TERM", "dumb"),
            "COLUMNS": str(columns),
            "LINES": str(lines),
        }
    return Request(
        command=command,
        directory=directory,
        environment=environment,
        terminals=terminals,
        settings=settings,
    )


def _stop(follower: Follower) -> None:
    """A recorder that waits for its client ends only once it has been fetched."""
    for word, patience_s in ((str(int(signal.SIGTERM)), _GRACE_S), ("kill", 1)):
        follower.ask("POST", "/orders", word=word)
        deadline_s = time.monotonic() + patience_s
        while time.monotonic() < deadline_s:
            if not (follower.ask("GET") or {}).get("is_running"):
                return
            time.sleep(0.05)


def _is_bare(trace: Path, held: ticket.Ticket) -> bool:
    from spanloom.store.ledger import Ledger

    return len(held.hosts) == 1 and not Ledger(trace).state["link"]


def _merge(trace: Path, held: ticket.Ticket) -> None:
    from spanloom.remote.merging import Host, merge
    from spanloom.store.stored import StoredTrace

    members = zip(held.hosts, held.traces(trace), strict=True)
    hosts = [Host(name, StoredTrace(folder, name), clocks.fit(folder)) for name, folder in members]
    with naming(trace):
        shutil.rmtree(draft := trace / "merging", ignore_errors=True)
        draft.mkdir()
        merge(hosts, draft)
        for name in (*manifest.files(manifest.read(draft)), manifest.FILE_NAME):
            (draft / name).replace(trace / name)
        folders.sync(trace)


def _tidy(trace: Path, held: ticket.Ticket) -> int | None:
    for folder in held.traces(trace) if len(held.hosts) > 1 else ():
        for kept in (path for path in folder.glob("*") if path.is_dir()):
            (home := trace / folder.stem).mkdir(exist_ok=True)
            kept.rename(home / kept.name)
        shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(trace / "merging", ignore_errors=True)
    for name in (SHOWN, ticket.FILE_NAME):
        (trace / name).unlink(missing_ok=True)
    return manifest.read(trace)["job"]["exit_status"]


@contextmanager
def _forwarding(followers: list[Follower]) -> Iterator[None]:
    """The third Ctrl-C kills the program. If a signal cannot be passed on, we leave."""
    presses = 0

    def forward(number: int, frame: object) -> None:
        nonlocal presses
        presses += number == signal.SIGINT
        for follower in followers:
            follower.orders.append("kill" if presses >= _KILLING_PRESSES else str(number))
        if not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.alarm(_UNHEARD_S)

    def check(number: int, frame: object) -> None:
        for follower in followers:
            if follower.orders and follower.is_following:
                raise RemoteError(
                    f"{follower.link.where.text}: did not get the signal, so the job runs on"
                )

    with ExitStack() as undo:
        undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, check))
        undo.callback(signal.alarm, 0)
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, forward))
        yield


def _at_once(works: Sequence[Callable[[], Result]]) -> list[Result]:
    """One that fails stops no other."""
    if len(works) == 1:
        return [works[0]()]
    futures = [Future[Result]() for _ in works]

    def run(work: Callable[[], Result], future: Future[Result]) -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    for job in zip(works, futures, strict=True):
        threading.Thread(target=run, args=job, daemon=True).start()
    for future in futures:
        future.exception()
    return [future.result() for future in futures]
