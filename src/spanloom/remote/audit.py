"""What clients asked of the daemon, a line of JSON each."""

import json
import logging
import os
from datetime import datetime
from logging.handlers import RotatingFileHandler

import platformdirs

_FILE_BYTES, _OLDER_FILES = 8 << 20, 4


class Audit:
    """Strangers have a log of their own, so that they cannot push the rest out."""

    def __init__(self) -> None:
        self.folder = platformdirs.user_log_path("spanloom")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        os.chmod(self.folder, 0o700)
        self._files = {
            name: RotatingFileHandler(self.folder / f"{name}.log", "a", _FILE_BYTES, _OLDER_FILES)
            for name in ("audit", "strangers")
        }

    def note(self, peer: str, action: str, *, is_known: bool = True, **details: object) -> None:
        now = datetime.now().astimezone().isoformat(timespec="milliseconds")
        line = json.dumps({"time": now, "peer": peer, "action": action, **details})
        self._files["audit" if is_known else "strangers"].handle(
            logging.makeLogRecord({"msg": line})
        )
