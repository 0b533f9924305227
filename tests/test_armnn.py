"""The `armnn` item, with the real library as its client."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import messages, needs, notices, recording, rows, value, wait_for

import spanloom
from spanloom.backends.armnn import NAME

pytestmark = needs(
    os.path.exists("/usr/include/armnn"), "install g++, libarmnn-dev and libarmnn-cpuref-backend22"
)
LAYERS = ["in", "squash", "pick", "round", "out"]
PIPES = {"stdin": subprocess.PIPE}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    source, built = (
        Path(__file__).parent / "data/inferring.cpp",
        tmp_path_factory.mktemp("armnn") / "inferring",
    )
    subprocess.run(["g++", "-w", source, "-o", built, "-larmnn", "-pthread"], check=True)
    return str(built)


def counts(trace):
    return dict(rows(trace, "SELECT name, count(duration_ns) FROM spans GROUP BY 1"))


def whole(count):
    return dict.fromkeys(["inference", *LAYERS], count)


def go_on(job):
    job.stdin.write("\n")
    job.stdin.flush()


def until_waiting(job):
    while job.stdout.readline() not in ("waiting\n", ""):
        pass


@pytest.mark.parametrize("is_remote", [False, True])
def test_inferences_hold_their_layers_on_our_clock(run, app, is_remote, request):
    flags = ["--host", request.getfixturevalue("daemon").host] if is_remote else []
    flags += ["--counter", "armnn/*run", "--period", "20ms"]
    done = run(
        "record", "-o", "run.loom", "--item", "armnn", *flags, app, 100, 2000, "timeline-off"
    )
    trace = spanloom.open("run.loom")
    assert (done.returncode, counts(trace), notices(trace)) == (0, whole(100), {})
    began_ns, ended_ns = map(int, done.stdout.split())
    ((first_ns, last_ns),) = rows(
        trace, "SELECT min(start_ns), max(start_ns + duration_ns) FROM spans"
    )
    assert began_ns < first_ns < last_ns < ended_ns
    query = "SELECT list(name ORDER BY start_ns) FROM spans WHERE depth = 1 GROUP BY parent_id"
    assert rows(trace, query) == [(LAYERS,)] * 100
    ((name, unit, total, samples),) = rows(
        trace, "SELECT name, unit, sum(value), count(*) FROM samples GROUP BY ALL"
    )
    assert (name, unit) == ("Inferences run", "inferences") and 80 < total <= 100 and samples > 8


def test_the_profile_job_records_it_too(run, app, daemon):
    job = {"app": app, "app_parameters": "3 2000", "result_dir": "out", "items": "armnn"}
    assert run("client", "--host", daemon.host, "--profile", json.dumps(job)).returncode == 0
    assert counts(spanloom.open(next(Path("out").iterdir()))) == whole(3)


def test_processes_get_their_own_tracks(run, app):
    run(
        "record",
        "-o",
        "run.loom",
        "--item",
        "armnn",
        "sh",
        "-c",
        f"{app} 30 4000 & env -i {app} 50 4000; wait",
    )
    query = """SELECT count(*) FROM spans JOIN tracks USING (track_id)
               WHERE category = 'inference' AND pid = tid GROUP BY pid ORDER BY 1"""
    assert rows(spanloom.open("run.loom"), query) == [(30,), (50,)]


def test_from_inside_a_program(app):
    with spanloom.record("run.loom", items="armnn"):
        subprocess.run([app, "3", "2000"], check=True)
    assert counts(spanloom.open("run.loom")) == whole(3)


@pytest.mark.parametrize("flags", ["", "--set armnn.deactivate"])
def test_names_are_right_after_a_late_start(run, app, flags):
    with recording(
        [app, "20", "2000", "wait", "timeline-off"], f"--item armnn --paused {flags}", **PIPES
    ) as job:
        until_waiting(job)
        go_on(job)
        until_waiting(job)
        run("resume", "run.loom")
        time.sleep(1)
        go_on(job)
        job.stdout.read()
    trace = spanloom.open("run.loom")
    assert (job.returncode, counts(trace), notices(trace)) == (0, whole(10), {"paused": 1})


@pytest.mark.parametrize("ending", ["duration", "recorder", "everything of ours"])
def test_the_program_survives_the_recording(app, ending):
    flags = "--item armnn" + " --duration 1s" * (ending == "duration")
    with recording([app, "400", "2000", "wait"], flags, **PIPES) as job:
        until_waiting(job)
        go_on(job)
        until_waiting(job)
        recorder, expected = psutil.Process(job.pid), whole(400 if ending == "recorder" else 200)
        if ending == "duration":  # how many came in that time depends on the machine
            wait_for(lambda: "still_recording" not in notices(spanloom.open("run.loom")))
            expected = counts(spanloom.open("run.loom"))
        else:
            wait_for(lambda: counts(spanloom.open("run.loom")) == whole(200))
            others = [each for each in recorder.children() if each.exe() != app]
            for each in [*others * (ending != "recorder"), recorder]:
                each.kill()
        time.sleep(0.3)
        go_on(job)
        assert job.stdout.read().strip().isdecimal()
    wait_for(lambda: "still_recording" not in notices(spanloom.open("run.loom")))
    assert counts(spanloom.open("run.loom")) == expected


def test_all_that_a_killed_program_sent_is_there(app):
    with recording([app, "400", "2000", "wait"], "--item armnn", **PIPES) as job:
        until_waiting(job)
        go_on(job)
        until_waiting(job)
        time.sleep(0.02)
        next(each for each in psutil.Process(job.pid).children() if each.exe() == app).send_signal(
            signal.SIGKILL
        )
    assert (job.returncode, counts(spanloom.open("run.loom"))) == (137, whole(200))


def test_a_stranger_is_neither_recorded_nor_harmed(app):
    with recording(["sh", "-c", "echo; read line"], "--item armnn", **PIPES) as job:
        job.stdout.readline()
        stranger = subprocess.Popen(
            [app, "20", "2000", "wait"], stdout=subprocess.PIPE, text=True, **PIPES
        )
        until_waiting(stranger)
        go_on(job)
    stranger.communicate("\n\n")
    trace = spanloom.open("run.loom")
    assert (stranger.returncode, counts(trace)) == (0, {})
    assert "outside the job" in messages(trace) and "m_EnableProfiling" in messages(trace)


def test_another_server_holds_the_name(run):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(NAME)
        server.listen()
        for words in (["record", "--item", "armnn", "true"], ["items", "armnn"]):
            assert "holds the socket @gatord_namespace" in run(*words).stderr


@pytest.mark.parametrize("clock", ["CLOCK_MONOTONIC", "CLOCK_MONOTONIC_RAW"])
def test_a_big_endian_client_of_an_unknown_release(record, clock):
    source = f"""
        import socket, sys, time
        sys.path.append({str(Path(__file__).parent)!r})
        from armnn_stream import Encoder
        encoder, channel = Encoder(">"), socket.socket(socket.AF_UNIX)
        channel.connect({NAME!r})
        channel.sendall(encoder.opening + encoder.directory())
        def expect(*packets):
            packets = b"".join(encoder.packet(*each) for each in packets)
            assert channel.recv(len(packets), socket.MSG_WAITALL) == packets
        expect((1, b""), (6, b""), (4, encoder.pack("I5H", 30_000, *range(5))))
        expect((4, encoder.pack("IH", 30_000, 6)))
        with spanloom.span("around"):
            time.sleep(0.002)
            now = time.clock_gettime_ns(time.{clock})
            time.sleep(0.002)
        encoder.execute(encoder.workload(encoder.entity(type="layer", name="inner")), now, now + 1)
        channel.sendall(encoder.flush() + encoder.capture(now, {{4: 3, 5: 1, 6: 1}}) + b"cut")"""
    trace = record(source, flags="--item armnn --counter 'NPU*1*' --set armnn.period=30ms")
    assert rows(trace, "SELECT name FROM spans ORDER BY start_ns") == [("around",), ("inner",)]
    assert value(trace, "SELECT max(start_ns) - min(start_ns) < max(duration_ns) FROM spans")
    assert rows(trace, "SELECT name, value FROM samples") == [("NPU Busy[1]", 2)]
    assert notices(trace) == {"missed_inference": 3, "cut_off": 1, "invalid_counter": 1}


def test_the_library_s_own_files(app):
    subprocess.run([app, "5", "2000", "file=capture", "json=report"], check=True, stdout=sys.stderr)
    assert counts(spanloom.open("capture")) == whole(5)
    assert spanloom.open("report").analysis("inferences")["count"].to_pylist() == [5]
