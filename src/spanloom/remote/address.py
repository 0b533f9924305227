"""Where a host is, as users write it: `HOST[:PORT]` or `ssh://[USER@]HOST[:PORT][/PROGRAM]`."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from spanloom.model.errors import SettingsError

PORT = 22118


class Address(NamedTuple):
    text: str
    host: str
    port: int | None
    is_ssh: bool
    user: str | None
    program: str

    @property
    def endpoint(self) -> str:
        return endpoint_of(self.host, self.port or PORT)


def endpoint_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse(written: str) -> Address:
    text = written.strip()
    is_ssh = text.lower().startswith("ssh://")
    is_bare_ipv6 = not is_ssh and text.count(":") > 1 and "[" not in text
    try:
        parts = urlsplit(text if is_ssh else f"//[{text}]" if is_bare_ipv6 else f"//{text}")
        host, port, user = parts.hostname or "", parts.port, unquote(parts.username or "")
        # ssh would take a leading dash for an option.
        is_valid = re.fullmatch(r"[\w:][\w.:%-]{0,252}", host) and not user.startswith("-")
        if not is_valid or port == 0 or (not is_ssh and (user or parts.path)):
            raise ValueError
    except ValueError:
        raise SettingsError(f"{written}: expected HOST, HOST:PORT or ssh://USER@HOST") from None
    program = unquote(parts.path).removeprefix("/~/") if parts.path.strip("/") else "spanloom"
    return Address(text, host, port, is_ssh, user or None, program)
