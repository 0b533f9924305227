"""Recording on another machine: real daemons, a real sshd, and links that break."""

import getpass
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from cuts import survive
from hosts import Wire, numbered, numbers_in, serving
from support import (
    SPANLOOM,
    can_unshare,
    kill_at_once,
    needs,
    notices,
    recording,
    rows,
    value,
    wait_for,
)

import spanloom
from spanloom.api.trace import snapshot_for_viewer

WAITING = """
    import os, sys, time
    with spanloom.span("outer"):
        spanloom.mark("began")
        print("up", os.getpid())
        try:
            time.sleep(60)
        except KeyboardInterrupt:
            sys.exit(7)
"""


def jobs_of(run, host):
    return json.loads(run("jobs", "--host", host, "--format", "json").stdout)


def has_begun(path="run.loom"):
    with spanloom.open(path) as trace:
        return value(trace, "SELECT count(*) FROM marks")


def test_a_job_runs_there_with_its_output_and_status(run, daemon, program):
    source = """
        import os, sys
        with spanloom.span("a", words=sys.argv[1:]):
            print(os.getcwd(), os.environ["K"]); sys.stderr.buffer.write(b"\\xff\\n")
        sys.exit(3)"""
    words = ["two words", "$(odd)", "~/x"]
    flags = ["--host", daemon.host, "-o", "run.loom", "--env", "K=a=b", "--export", "run.json"]
    done = run("record", *flags, *program(source), *words, errors="surrogateescape")
    assert (done.returncode, done.stdout) == (3, f"{daemon.workspace} a=b\n")
    assert done.stderr.startswith("\udcff\nspanloom: recorded 1 span in run.loom")
    for trace in map(spanloom.open, ("run.loom", "run.json")):
        assert json.loads(value(trace, "SELECT args FROM spans")) == {"words": words}
        assert (trace.job["exit_status"], notices(trace)) == (3, {})
    assert jobs_of(run, daemon.host) == [] and not Path("run.loom/remote.json").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["no-such-program"], "No such file"),
        (["--item", "torhc", "true"], "did you mean torch"),
        (["--directory", "gone", "true"], "gone: No such"),
    ],
)
def test_a_job_that_cannot_start_leaves_nothing(run, daemon, words, said):
    done = run("record", "--host", daemon.host, "-o", "run.loom", *words)
    assert (done.returncode, done.stderr.count("\n"), said in done.stderr) == (1, 1, True)
    assert jobs_of(run, daemon.host) == [] and not Path("run.loom").exists()


def test_an_upload_sends_what_changed_and_keeps_run_bits(run, daemon):
    for name in ("app/sub/old", "app/same", "app/.git/HEAD", "secret"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    Path("app/go").write_text("#!/bin/sh\nfind . ! -type d | sort; cat inner; touch made")
    Path("app/go").chmod(0o755)
    Path("app/inner").symlink_to(Path("app/same").absolute())
    Path("app/outer").symlink_to("../secret")
    first = run("record", "--host", daemon.host, "--upload", "app", "./go")
    assert first.stdout.split() == ["./go", "./inner", "./same", "./sub/old", "app/same"]
    assert "3 changed files" in first.stderr and "outer: is left out" in first.stderr
    shutil.rmtree("app/sub")
    Path("app/sub").write_text("now a file")
    again = run("record", "--host", daemon.host, "--upload", "app", "./go")
    assert again.stdout.split() == ["./go", "./inner", "./made", "./same", "./sub", "app/same"]
    assert "1 changed file " in again.stderr


def test_it_can_be_watched_and_paused_and_ctrl_c_stops_it(run, daemon, program):
    with recording(program(WAITING), f"--host {daemon.host}") as client:
        client.stdout.readline()
        wait_for(has_begun)
        assert "still_recording" in notices(spanloom.open("run.loom"))
        assert snapshot_for_viewer("run.loom").reopen
        assert "another process" in run("fetch", "run.loom").stderr
        assert run("pause", "run.loom").returncode == 0
        client.send_signal(signal.SIGINT)
    trace = spanloom.open("run.loom")
    assert (client.returncode, notices(trace)) == (7, {"paused": 1})
    assert rows(trace, "SELECT name, unfinished FROM spans") == [("outer", False)]


def test_a_job_is_detached_outlives_the_daemon_and_is_stopped_and_fetched(run, program, tmp_path):
    with serving(tmp_path / "workspace") as first:
        done = run("record", "--host", first.host, "--detach", "-o", "run.loom", *program(WAITING))
        assert notices(spanloom.open("run.loom")) == {"not_fetched": 1}
        wait_for(lambda: any(first.workspace.glob(".spanloom/jobs/*/stdout-*")))
    with serving(first.workspace, "--port", first.port) as daemon:
        ((job, state),) = ((each["job"], each["state"]) for each in jobs_of(run, daemon.host))
        assert (job, state) == (done.stdout.strip(), "running")
        assert run("stop", "run.loom").returncode == 0
        assert jobs_of(run, daemon.host)[0]["exit_status"] == 143
        fetched = run("fetch", "--host", daemon.host, job, "-o", "elsewhere.loom")
        assert (fetched.returncode, fetched.stdout[:2]) == (143, "up")
        assert rows(spanloom.open("elsewhere.loom"), "SELECT name FROM spans") == [("outer",)]
        assert "no job" in run("fetch", "run.loom").stderr


def test_cuts_and_kills_lose_and_double_nothing(tmp_path):
    assert survive(tmp_path, 10, seed=0)


@pytest.mark.parametrize("victim", ["recorder", "everything", "host"])
def test_deaths_on_the_host(run, daemon, program, victim):
    with recording(program(WAITING), f"--host {daemon.host} --patience 1s") as client:
        process = psutil.Process(int(client.stdout.readline().split()[1]))
        wait_for(has_begun)
        supervisor = process.parent().parent()
        doomed = (
            [process.parent()] if victim == "recorder" else [supervisor, *supervisor.children(True)]
        )
        doomed += [psutil.Process(daemon.pid)] * (victim == "host")
        kill_at_once(doomed)
        if victim == "recorder":
            time.sleep(0.5)
            process.terminate()
    trace = spanloom.open("run.loom")
    assert rows(trace, "SELECT name, unfinished FROM spans") == [("outer", True)]
    assert (client.returncode, trace.job["exit_status"]) == (1, None)
    assert ("not_fetched" if victim == "host" else "recorder_died") in notices(trace)
    if victim == "host":
        with serving(daemon.workspace, "--port", daemon.port):
            run("fetch", "run.loom")
        assert "not_fetched" not in notices(spanloom.open("run.loom"))


@can_unshare
def test_a_trace_ten_times_the_host_s_disk_arrives_whole(run, tmp_path):
    (small := tmp_path / "small").mkdir()
    size_mb = int(os.environ.get("SPANLOOM_SPOOL_MB", 16))
    count = size_mb * 2800
    mount = f'mount -t tmpfs -o size={size_mb}M small {small} && exec "$@"'
    with serving(small, prefix=["unshare", "-rm", "sh", "-c", mount, "sh"]) as daemon:
        run("record", "--host", daemon.host, "--detach", "-o", "run.loom", *numbered(count, 2000))
        wait_for(lambda: jobs_of(run, daemon.host)[0]["spooled_bytes"] > size_mb << 19)
        assert run("fetch", "run.loom").returncode == 0
    trace = spanloom.open("run.loom")
    assert (numbers_in(trace), notices(trace)) == ((count,) * 3, {})
    assert value(trace, "SELECT sum(strlen(args)) FROM spans") > 10 * size_mb << 20


def test_output_beyond_the_spool_arrives_whole(run, tmp_path):
    with serving(tmp_path / "workspace", "--spool-size", "1M") as daemon:
        done = run("client", "--host", daemon.host, "--hostcmd", "seq 1000000")
    assert done.stdout.split() == list(map(str, range(1, 1_000_001)))


def test_transfers_outlast_a_cut(run, daemon):
    Path("big").mkdir()
    Path("big/file").write_bytes(content := os.urandom(8_000_000))
    with closing(Wire(daemon.port)) as wire:
        for words in (["--sync", "big", "~"], ["--get", "back", "big"]):
            wire.cut_at = wire.passed_bytes + 3_000_000
            assert (run("client", "--host", wire.host, *words).returncode, wire.cut_at) == (0, None)
    assert Path("back/file").read_bytes() == content


def test_ctrl_c_gets_past_a_reader_that_has_stopped(daemon):
    with recording(["yes"], f"--host {daemon.host}") as client:
        client.stdout.readline()
        time.sleep(0.3)
        client.send_signal(signal.SIGTERM)
        assert client.wait(60) == 143


def test_ctrl_c_leaves_a_silent_host_and_the_rest_can_be_discarded(run, daemon, program):
    flags = f"--host {daemon.host} --env TOKEN=secret"
    with recording(program(WAITING), flags, stderr=subprocess.PIPE) as client:
        client.stdout.readline()
        wait_for(has_begun)
        daemon.send_signal(signal.SIGSTOP)
        client.send_signal(signal.SIGINT)
        assert (client.wait(15), "the job runs on" in client.stderr.read()) == (1, True)
    daemon.send_signal(signal.SIGCONT)
    assert "secret" not in Path("run.loom/remote.json").read_text()
    assert snapshot_for_viewer("run.loom").reopen
    assert run("stop", "--discard", "run.loom").returncode == 0
    assert notices(spanloom.open("run.loom")) == {"recording_cut_off": 1, "unfinished_span": 1}


def test_one_of_two_hosts_cannot_start_it(run, daemon, tmp_path):
    with serving(tmp_path / "other") as other:
        (other.workspace / "only").write_text("#!/bin/sh\necho; exec sleep 60")
        (other.workspace / "only").chmod(0o755)
        with recording(["./only"], f"--host {daemon.host} --host {other.host}") as client:
            client.stdout.readline()
            wait_for(lambda: not jobs_of(run, daemon.host))
            assert [run(verb, "run.loom").returncode for verb in ("pause", "stop")] == [0, 0]
    trace = spanloom.open("run.loom")
    assert client.returncode == trace.job["exit_status"] == 1
    assert notices(trace) == {"clocks_measured": 2, "paused": 1}


def test_default_names_do_not_collide(daemon):
    clients = [
        subprocess.Popen([SPANLOOM, "record", "--host", daemon.host, "true"]) for _ in range(4)
    ]
    assert [each.wait() for each in clients] == [0] * 4 and len(list(Path().glob("true-*"))) == 4


def test_a_flight_recorder_keeps_the_last_on_the_client(run, daemon):
    run("record", "--host", daemon.host, "--keep", "1M", "-o", "run.loom", *numbered(100_000))
    count, _, last = numbers_in(trace := spanloom.open("run.loom"))
    assert last == 100_000 > 2 * count and notices(trace)["overwritten_event"] >= last - count


def test_jobs_at_once_are_not_mixed(daemon):
    count = int(os.environ.get("SPANLOOM_JOBS", 6))
    clients = [
        subprocess.Popen(
            [SPANLOOM, "record", "--host", daemon.host, "-o", f"{n}.loom", *numbered(5000 + n)],
            stdout=subprocess.PIPE,
            text=True,
        )
        for n in range(count)
    ]
    for n, client in enumerate(clients):
        assert (client.communicate()[0], client.returncode) == (f"up\nmade {5000 + n}\n", 0)
        assert numbers_in(spanloom.open(f"{n}.loom")) == (5000 + n,) * 3


@can_unshare
def test_hosts_merge_on_one_clock(run, daemon, program, tmp_path):
    shim = Path(__file__).parent / "data/drift.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-O2", shim, "-o", "drift.so"], check=True)
    drift = f"DRIFT_FROM_NS={time.monotonic_ns() + 5 * 10**9}", f"LD_PRELOAD={tmp_path}/drift.so"
    source = f"""
        import os, time
        for _ in range({int(os.environ.get("SPANLOOM_SECONDS", 4)) * 20}):
            with spanloom.span("around"):
                spanloom.mark("now", ns=time.time_ns())
            time.sleep(0.05)
        print(os.environ["SPANLOOM_HOST_INDEX"], end="")"""
    prefix = ["unshare", "-rT", "--monotonic", "5", "env", *drift]
    with serving(tmp_path / "skewed", prefix=prefix) as skewed:
        hosts = daemon.host, skewed.host
        flags = " ".join(f"--host {host}" for host in hosts)
        with recording(program(source), flags) as client:
            wait_for(lambda: Path("run.loom").exists() and has_begun() > 10)
            client.kill()
        done = run("fetch", "run.loom")
    assert sorted(done.stdout.splitlines()) == sorted(f"[{h}] {n}" for n, h in enumerate(hosts))
    trace = spanloom.open("run.loom")
    assert (done.returncode, notices(trace)) == (0, {"clocks_measured": 2})
    assert not [path for path in Path("run.loom").iterdir() if path.is_dir()]
    # The time of day was read between the span's start and the mark.
    query = """
        SELECT host, rank, max(greatest(start_ns - true_ns, true_ns - time_ns))
        FROM (SELECT *, (args ->> 'ns')::BIGINT AS true_ns FROM marks)
        ASOF JOIN (SELECT track_id AS own, start_ns FROM spans)
        ON track_id = own AND time_ns >= start_ns
        JOIN tracks USING (track_id) GROUP BY ALL ORDER BY rank"""
    for number, (found, stated) in enumerate(
        zip(rows(trace, query), trace.metadata["hosts"], strict=True)
    ):
        print(found, stated["error_ns"], stated["drift_ppm"])
        assert found[:2] == (hosts[number], number) and found[2] <= stated["error_ns"] < 10**7
    first, last = trace.metadata["hosts"][1]["knots"][0], trace.metadata["hosts"][1]["knots"][-1]
    assert abs(first[1] - last[1] - (last[0] - first[0]) / 10_001) <= first[2] + last[2]


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    homes = " ".join(f"XDG_{kind}_HOME={tmp_path}/there" for kind in ("DATA", "STATE"))
    Path("sshd_config").write_text(f"""ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host
        AuthorizedKeysFile {tmp_path}/user.pub\nStrictModes no\nPidFile none\nSetEnv {homes}""")
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    options = ["-F", "none", "-i", tmp_path / "user", "-o", f"UserKnownHostsFile={tmp_path}/known"]
    monkeypatch.setenv("SPANLOOM_SSH", shlex.join(["ssh", "-oBatchMode=yes", *map(str, options)]))
    command = ["/usr/sbin/sshd", "-De", "-f", tmp_path / "sshd_config"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "listening" in server.stderr.readline()
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
        finally:
            server.kill()


@needs(
    os.path.exists("/usr/sbin/sshd") and (os.geteuid() or os.path.exists("/run/sshd")),
    "install openssh-server, and make /run/sshd",
)
def test_over_ssh_with_no_daemon(run, sshd, program):
    missing = run("record", "--host", f"{sshd}/nowhere/spanloom", "true")
    assert (missing.returncode, "name it, as in" in missing.stderr) == (1, True)
    Path("app").mkdir()
    shutil.move(program(WAITING)[1], "app")
    flags = f"--host {sshd}{SPANLOOM} --upload app"
    with recording([sys.executable, "program.py"], flags, start_new_session=True) as client:
        client.stdout.readline()
        (ssh,) = psutil.Process(client.pid).children()
        ssh.kill()
        wait_for(lambda: psutil.Process(client.pid).children() not in ([], [ssh]) and has_begun())
        os.killpg(client.pid, signal.SIGINT)
    assert client.returncode == 7
    assert rows(spanloom.open("run.loom"), "SELECT name, unfinished FROM spans") == [
        ("outer", False)
    ]


@needs(os.geteuid() == 0 and shutil.which("ip"), "run as root, with iproute2")
def test_pairing_across_network_namespaces(run, tmp_path):
    near, far = (f"spanloom-{side}-{os.getpid()}" for side in ("near", "far"))
    script = f"""ip netns add {near}; ip netns add {far}
        ip -n {near} link add wire type veth peer name wire netns {far}
        ip -n {near} addr add 192.0.2.1/24 dev wire; ip -n {near} link set wire up
        ip -n {far} addr add 192.0.2.2/24 dev wire; ip -n {far} link set wire up"""
    there = {
        "prefix": ["ip", "netns", "exec", far],
        "env": os.environ | {"XDG_CONFIG_HOME": f"{tmp_path}/there"},
    }
    try:
        subprocess.run(["sh", "-ec", script], check=True)
        with serving(tmp_path / "workspace", "--listen", "192.0.2.2", **there) as daemon:
            command = ["ip", "netns", "exec", near, SPANLOOM, "record", "--host", daemon.host]
            command += ["-o", "run.loom", *numbered(0, 0, tmp_path / "stop")]
            assert b"certificate is unknown" in subprocess.run(command, capture_output=True).stderr
            subprocess.run(
                daemon.stdout.readline().replace("| spanloom", f"| {SPANLOOM}"),
                shell=True,
                check=True,
            )
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
                client.stdout.readline()
                flap = f"ip -n {far} link set wire down; sleep 1; ip -n {far} link set wire up"
                subprocess.run(["sh", "-ec", flap], check=True)
                (tmp_path / "stop").touch()
                made = int(client.stdout.read().split()[-1])
    finally:
        subprocess.run(["sh", "-c", f"ip netns del {near}; ip netns del {far}"])
    assert numbers_in(spanloom.open("run.loom")) == (made,) * 3
