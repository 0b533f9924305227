"""Recording through a daemon on loopback, and moving files, beside the local or bare way."""

import os
import subprocess
import sys
from contextlib import contextmanager

from exporting import clear
from measure import SPANLOOM, alternate, print_table, run

FLOOD = """import spanloom
for _ in range(50_000_000):
    with spanloom.span("a"): pass"""
# From one file to another through a TLS socket, and nothing else.
BARE = """import os, socket, ssl, sys
key, source, target = sys.argv[1:]
listener, piece = socket.create_server(("127.0.0.1", 0)), memoryview(bytearray(1 << 20))
if os.fork():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    context.num_tickets = 0
    with context.wrap_socket(listener.accept()[0], True) as channel, open(target, "wb") as file:
        while size := channel.recv_into(piece):
            file.write(piece[:size])
else:
    context = ssl._create_unverified_context()
    with context.wrap_socket(socket.create_connection(listener.getsockname())) as channel:
        file = open(source, "rb", 0)
        while size := file.readinto(piece):
            channel.sendall(piece[:size])"""


@contextmanager
def daemon(folder):
    os.environ |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME"), str(folder))
    command = [SPANLOOM, "daemon", "--port", "0", "--workspace", folder / "workspace"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stderr.readline().split()[3].rstrip(";")
        finally:
            process.terminate()


def shares(title, unit, amount, results):
    base = next(iter(results.values())).seconds
    rows = [
        [name, f"{each.seconds:.2f}", f"{amount / each.seconds:,.1f}", f"{base / each.seconds:.2f}"]
        for name, each in results.items()
    ]
    print_table(title, ["", "seconds", unit, "share"], rows)


def streaming(folder, rounds):
    def record(*flags):
        trace = clear(folder / "run.loom")
        done = run(SPANLOOM, "record", *flags, "-o", trace, sys.executable, "-c", FLOOD)
        count = "SELECT count(*) FROM spans WHERE name = 'a'"
        assert "50000000" in run(SPANLOOM, "sql", trace, count).output
        return done

    with daemon(folder) as host:
        results = alternate({"local": record, "--host": lambda: record("--host", host)}, rounds)
    shares("50 M spans", "M spans/s", 50, results)


def transfer(folder, rounds):
    with (source := folder / "data").open("wb") as file:
        file.writelines([os.urandom(10**6)] * 2000)
    key, there, back = (
        folder / "spanloom/daemon/key.pem",
        folder / "workspace/data",
        folder / "back",
    )
    with daemon(folder) as host:
        client = SPANLOOM, "client", "--host", host
        jobs = {
            "a bare TLS socket": lambda: run(sys.executable, "-c", BARE, key, source, clear(back)),
            "--sync": lambda: run(*client, "--sync", source, clear(there).parent),
            "--get": lambda: run(*client, "--get", clear(back), "data"),
        }
        shares("2 GB, from file to file", "MB/s", 2000, alternate(jobs, rounds))


JOBS = {"streaming": streaming, "transfer": transfer}
