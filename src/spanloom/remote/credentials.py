"""The daemon's certificate and token, and those of the hosts that this user has paired with."""

import base64
import hashlib
import json
import os
import re
import secrets
import ssl
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs

from spanloom.model.errors import RemoteError, SettingsError, naming
from spanloom.remote import address
from spanloom.store import folders

_PAIRING = re.compile(r"spanloom://(\S+?)/([\w-]{43})/([\w-]{43})(?![\w-])")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*-----END CERTIFICATE-----", re.DOTALL)


class Credentials(NamedTuple):
    fingerprint: str
    token: str

    def pairing_line(self, endpoint: str) -> str:
        """The shell's `echo` keeps the token out of every process's arguments."""
        return f"echo 'spanloom://{endpoint}/{self.fingerprint}/{self.token}' | spanloom pair"


def fingerprint_of(certificate: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(certificate).digest()).decode().rstrip("=")


def key_file() -> Path:
    return _folder() / "daemon" / "key.pem"


def own() -> Credentials:
    """They are made on first use."""
    folder = key_file().parent
    with naming(folder):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folders.build(folder, _create)
        for path in (folder, key_file(), folder / "token"):
            if path.stat().st_mode & 0o077:
                raise RemoteError(f"{path}: others can reach it; remove {folder} for a new key")
    if not (found := _read_own()):
        raise RemoteError(f"{folder}: is damaged; remove it for a new key")
    return found


def pair(line: str, host: str | None) -> str:
    if not (found := _PAIRING.search(line)):
        raise SettingsError("expected the line that `spanloom daemon --pairing` prints")
    endpoint = address.parse(host or found[1]).endpoint
    with naming(folder := _folder() / "hosts"):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, prefix=".", delete=False) as file:
            json.dump(Credentials(found[2], found[3])._asdict(), file)
        os.replace(file.name, folder / f"{endpoint}.json")
    return endpoint


def token_for(where: address.Address, certificate: bytes) -> str:
    """A host may be reached by another name than it was paired under, but a name keeps its pin."""
    fingerprint, folder = fingerprint_of(certificate), _folder() / "hosts"
    pinned = folder / f"{where.endpoint}.json"
    files = [pinned] if pinned.exists() else sorted(folder.glob("*.json"))
    for each in (*map(_read_paired, files), _read_own()):
        if each and each.fingerprint == fingerprint:
            return each.token
    cause = "its certificate has changed" if files == [pinned] else "its certificate is unknown"
    raise RemoteError(
        f"{where.text}: {cause}; run here what `spanloom daemon --pairing` prints there"
    )


def _folder() -> Path:
    return platformdirs.user_config_path("spanloom")


def _read_paired(path: Path) -> Credentials:
    try:
        with naming(path):
            return Credentials(**json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise RemoteError(f"{path}: is damaged; remove it, and pair again") from None


def _read_own() -> Credentials | None:
    try:
        (certificate,) = _CERTIFICATE.findall(key_file().read_text())
        (token,) = re.findall(r"[\w-]{43}", key_file().with_name("token").read_text())
        return Credentials(fingerprint_of(ssl.PEM_cert_to_DER_cert(certificate)), token)
    except (OSError, ValueError):
        return None


def _create(folder: Path) -> None:
    from datetime import UTC, datetime

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "spanloom daemon")])
    # It is pinned, so it need not expire, and a board's clock may be far off.
    dates = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *dates
    )
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    contents = {
        key_file().name: private + builder.sign(key, hashes.SHA256()).public_bytes(pem),
        "token": secrets.token_urlsafe(32).encode(),
    }
    folder.chmod(0o700)
    for file, content in contents.items():
        (folder / file).touch(0o600)
        (folder / file).write_bytes(content)
        folders.sync(folder / file)
