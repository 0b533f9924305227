"""`Viewer`: a running server, and the ways to get its page in front of a user."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

from spanloom.viewer.server import Server
from spanloom.viewer.session import Session

if TYPE_CHECKING:
    from spanloom.viewer.scene import Snapshot


class Viewer:
    """Serves in the background until it is closed. A notebook shows it inline."""

    def __init__(self, port: int = 0, height: int = 720, link: str = "") -> None:
        self._session, self._height = Session(), int(height)
        self._server = Server(port, self._session)
        self._is_closed = threading.Event()
        self._place = link and f"#{quote(link.lstrip('#'), '=&%+')}"
        self.url = self._server.address(self._server.token) + self._place
        self.port: int = self._server.server_address[1]
        serve = self._server.serve_forever
        _serving.add(self)
        threading.Thread(target=serve, args=[0.1], name="spanloom-view", daemon=True).start()

    def __repr__(self) -> str:
        return f"<spanloom.Viewer {self.url}>"

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {self._height}px; border: 0"
        return f'<iframe src="{self.url}" title="spanloom" style="{style}"></iframe>'

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def is_closed(self) -> bool:
        return self._is_closed.is_set()

    def load(self, snapshot: Callable[[], "Snapshot"]) -> None:
        self._session.load(snapshot)

    def open_browser(self) -> bool:
        """False if there is no screen, where a text browser would take over the terminal."""
        if sys.platform == "linux" and not any(
            os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
        ):
            return False
        import webbrowser

        address = self._server.one_time_address() + self._place
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        return True

    def wait(self) -> None:
        """Until Ctrl-C, or until another thread closes it."""
        with suppress(KeyboardInterrupt):
            while not self._is_closed.wait(0.1):  # a signal that another thread took wakes nobody
                pass

    def close(self) -> None:
        if not self.is_closed:
            self._is_closed.set()
            _serving.discard(self)
            self._server.shutdown()
            self._server.server_close()
            self._session.close()

    def _disown(self) -> None:
        """In a forked child, which has none of the threads and must not keep the port."""
        self._is_closed = threading.Event()
        self._is_closed.set()
        self._server.socket.close()


_serving: set[Viewer] = set()


def _for_each(action: Callable[[Viewer], None]) -> None:
    for viewer in list(_serving):
        action(viewer)


atexit.register(_for_each, Viewer.close)
os.register_at_fork(after_in_child=lambda: _for_each(Viewer._disown))
