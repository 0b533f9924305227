"""What the daemon refuses. After each, nothing has run and it serves on."""

import json
import os
import socket
import ssl
import stat
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hosts import serving

from spanloom.remote import address, credentials
from spanloom.remote.daemon import MOST_STRANGERS
from spanloom.remote.link import Link, RefusedError

JOB = {
    "command": ["touch", "ran"],
    "directory": "",
    "environment": {},
    "terminals": [],
    "settings": None,
}


@pytest.fixture
def link(daemon):
    with closing(Link(address.parse(daemon.host))) as link:
        yield link
        assert link.call("GET", "jobs") == [] and not (daemon.workspace / "ran").exists()
    daemon.terminate()
    assert (daemon.communicate(), daemon.returncode) == (("", ""), 0)


def connected(daemon):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection(("127.0.0.1", daemon.port), 40)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return context.wrap_socket(plain)


def start(token, size=None):
    body = json.dumps(JOB)
    lines = [
        "PUT /v1/jobs/0123456789ab HTTP/1.1",
        "Host: a",
        f"Content-Length: {size or len(body)}",
    ]
    return "\r\n".join(
        [*lines, *[f"Authorization: Bearer {token}"] * bool(token), "", body]
    ).encode()


def logged(name):
    return [
        json.loads(line)
        for line in Path(f".state/spanloom/log/{name}.log").read_text().splitlines()
    ]


def test_its_secrets_are_private_and_it_listens_on_loopback(daemon, run):
    assert daemon.host.startswith("127.0.0.1:")
    folder = credentials.key_file().parent
    assert not [path for path in (folder, *folder.glob("[kt]*")) if path.stat().st_mode & 0o077]
    assert "already in use" in run("daemon", "--port", daemon.port).stderr
    credentials.key_file().chmod(0o644)
    assert "others can reach it" in run("daemon", "--port", 0).stderr


def test_no_token_a_wrong_one_and_too_much(daemon, link):
    token = credentials.own().token
    long_header = start(token).replace(b"Host: a", b"Host: " + b"a" * 20_000)
    cases = [
        (start(""), 401),
        (start("x" * 43), 401),
        (start("é"), 401),
        (start(token, 1 << 30), 413),
        (long_header, 400),
    ]
    for request, status in cases:
        with connected(daemon) as channel:
            channel.sendall(request)
            assert int(channel.recv(100).split()[1]) == status
    with socket.create_connection(("127.0.0.1", daemon.port)) as plain:
        plain.sendall(start(token))
        assert b"HTTP" not in plain.recv(100)
    for job in ([], JOB | {"command": []}, JOB | {"environment": 1}):
        with pytest.raises(RefusedError, match="cannot use that"):
            link.call("PUT", "jobs/0123456789ab", job)
    assert [line["cause"][:6] for line in logged("strangers")][:3] == ["the to"] * 3
    assert token not in str(logged("strangers") + logged("audit"))


def test_stalled_connections_keep_nobody_out_and_are_dropped(daemon, link):
    with ExitStack() as stack:
        in_body = stack.enter_context(connected(daemon))
        in_body.sendall(start(credentials.own().token, 5000))
        link.call("GET", "status")
        place = "127.0.0.1", daemon.port
        silent = [
            stack.enter_context(socket.create_connection(place, 40))
            for _ in range(MOST_STRANGERS + 50)
        ]
        in_head = stack.enter_context(connected(daemon))
        in_head.sendall(start("")[:20])
        link.close()
        assert link.call("GET", "status")
        assert [each.recv(1) for each in (*silent, in_head)] == [b""] * (len(silent) + 1)
        assert b" 408 " in in_body.recv(100)


def test_a_changed_certificate_is_refused_before_the_token_is_sent(run, tmp_path):
    def elsewhere(name):
        return os.environ | {"XDG_CONFIG_HOME": str(tmp_path / name)}

    with serving(tmp_path / "w", env=elsewhere("first")) as first:
        assert "certificate is unknown" in run("client", "--host", first.host, "--detect").stderr
        line = run("daemon", "--pairing", env=elsewhere("first")).stdout
        assert run("pair", "--host", first.host, input=f"\ufeff\r\n{line}\r\n").returncode == 0
        assert run("client", "--host", first.host, "--detect").returncode == 0
    with serving(tmp_path / "w", "--port", first.port, env=elsewhere("second")):
        done = run("client", "--host", first.host, "--hostcmd", "touch ran")
    assert (done.returncode, "certificate has changed" in done.stderr) == (1, True)
    assert not logged("strangers") and not logged("audit")


def test_transfers_stay_in_the_workspace(run, daemon, link, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("kept")
    (daemon.workspace / "door").symlink_to(outside)
    (daemon.workspace / "secret").symlink_to(outside / "secret")
    (daemon.workspace / "loop").symlink_to("loop")
    (daemon.workspace / "past").symlink_to("loop/../door")
    os.mkfifo(daemon.workspace / "pipe")
    Path("secret").write_text("changed")
    for remote in ("../outside", "~/../outside", str(outside), "door", "past", "a/../../outside"):
        for words in (["--sync", "secret", remote], ["--get", "got", f"{remote}/secret"]):
            done = run("client", "--host", daemon.host, *words)
            assert (done.returncode, "leads out" in done.stderr) == (1, True)
    entry = {"name": "x", "mode": stat.S_IFREG | 0o644, "size": 0, "mtime_ns": 0, "target": ""}
    link_out = {"mode": stat.S_IFLNK, "target": "../outside"}
    for change in (
        {"name": "../x"},
        {"name": "door/x"},
        {"name": f"{outside}/x"},
        {"name": ".spanloom/x"},
        link_out,
    ):
        with pytest.raises(RefusedError):
            link.call("POST", "listing", [entry | change], path="", mirror=0)
    for name in ("secret", "pipe"):
        with pytest.raises(RefusedError):
            link.call("GET", "file", path=name)
    assert run("client", "--host", daemon.host, "--sync", "secret", "~").returncode == 0
    assert [path.read_text() for path in outside.iterdir()] == ["kept"] and not Path("got").exists()
    assert logged("audit")[-1]["names"] == ["secret"]


def test_an_upload_past_the_workspace_s_size_is_refused(run, tmp_path):
    with serving(tmp_path / "w", "--workspace-size", "1M") as daemon:
        for name, status in (("a", 0), ("a", 0), ("b", 1)):
            Path(name).write_bytes(bytes(700_000))
            done = run("client", "--host", daemon.host, "--sync", name, "~")
            assert done.returncode == status
    assert "do not fit" in done.stderr and not (tmp_path / "w/b").exists()
