"""`client`: Ascend's job JSON and its other flags."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import value

import spanloom
from spanloom.recorder import ascend_job
from spanloom.recorder.settings import read_job
from spanloom.remote import address

JOB = """{"ddk_dir": "/opt/ddk", "app": "my_app", "app_dir": "APP_DIR", "umode": "MIND",
"result_dir": "RESULTS", "peripheral_profiling": "", "ts_cpu_profiling": "off",
"ai_cpu_profiling": "off", "rts_profiling": "on", "ai_core_profiling_mode": "",
"ai_core_profiling": "off", "hiai_engine_profiling": "off", "framework_profiling": "off",
"ctrl_cpu_profiling": "off", "profiling_mode": "online", "llc_profiling": "off",
"ddr_profiling": "on", "deviceid": "0", "ddr_profiling_events": "read,write",
"hiai_engine_profiling": "on", "analysis_target": "Launch Application"}"""


def job(app_dir, **more):
    text = JOB.replace("APP_DIR", str(app_dir)).replace("RESULTS", "results/a")
    return text[:-1] + "".join(f", {json.dumps(k)}: {json.dumps(v)}" for k, v in more.items()) + "}"


@pytest.fixture
def app(program):
    python, script = program(
        "import os, time\ndef work(): time.sleep(0.1)\nwork(); print(os.getcwd())"
    )
    Path("out").mkdir()
    Path("out/my_app").write_text(f"#!{python}\n{Path(script).read_text()}")
    Path("out/my_app").chmod(0o755)


def test_the_vendor_s_example_runs_as_it_stands(run, daemon, app, write):
    def client(*words):
        return run("client", "--host", daemon.host, *words)

    assert spanloom.__version__ in client("--detect").stdout
    assert client("--sync", "out", "~/HIAI_PROJECTS").returncode == 0
    done = client("--profile", job("~/HIAI_PROJECTS/out", ts_cpu_profiling="ON"))
    assert (done.returncode, done.stdout) == (0, f"{daemon.workspace}/HIAI_PROJECTS/out\n")
    said = dict(
        line.split(": ", 2)[1:] for line in done.stderr.splitlines() if "_profiling:" in line
    )
    assert list(said) == [
        "rts_profiling",
        "hiai_engine_profiling",
        "ts_cpu_profiling",
        "ddr_profiling",
    ]
    assert (
        said["rts_profiling"].startswith("recorded nothing (") and "torch" in said["rts_profiling"]
    )
    assert said["hiai_engine_profiling"] == "recorded 2 python spans"
    assert "no task scheduler CPU" in said["ts_cpu_profiling"]
    assert said["ddr_profiling"].startswith("recorded job memory, machine memory")
    (trace,) = Path("results/a").glob("my_app-*.loom")
    assert value(spanloom.open(trace), "SELECT count(*) FROM spans WHERE name LIKE '%work'") == 1

    shutil.rmtree("results")
    file = write(b"\xef\xbb\xbf" + job("out").replace("\n", "\r\n").encode(), "job.json")
    for flags in (["--profile", f"@{file}"], ["--job", file]):
        assert "recorded 2 python spans" in run("record", *flags).stderr
    assert len(list(Path("results/a").iterdir())) == 2


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"ddr_profilng": "on"}, "did you mean ddr_profiling?"),
        ({"rts_profiling": "onn"}, "expected on or off"),
        ({"ddr_profiling_events": "read,wirte"}, "did you mean write?"),
        ({"analysis_target": "Launch Aplication"}, "did you mean launch application?"),
        ({"deviceid": "first"}, "such as 0,1"),
        ({"app": ["a"]}, "expected text"),
    ],
)
def test_a_misspelling_is_refused_before_anything_runs(run, daemon, app, more, said):
    done = run("client", "--host", daemon.host, "--profile", job(Path("out").absolute(), **more))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert said in done.stderr and not Path("results").exists()


def test_each_item_s_flags_for_msprof(monkeypatch):
    monkeypatch.setattr(ascend_job.shutil, "which", bool)
    more = {"ai_core_profiling": "on", "ai_core_profiling_mode": "task-based", "ddr_interval": 20}
    settings = read_job(None, job("/srv", **more, app_env="A=1;B=2", app_parameters="-n 'a b'"))
    settings = settings.on_this_machine()
    assert settings.options["ascend.flags"].split() == [
        *("--ascendcl=on", "--task-time=on", "--ai-core=on", "--runtime-api=on"),
        *("--sys-hardware-mem=on", "--aic-mode=task-based", "--sys-hardware-mem-freq=50"),
    ]
    assert settings.environment == {"A": "1", "B": "2", "ASCEND_RT_VISIBLE_DEVICES": "0"}
    assert (settings.command, settings.items) == (["/srv/my_app", "-n", "a b"], ["ascend"])


def test_files_go_there_and_back_and_commands_have_no_shell(run, daemon):
    def client(*words):
        return run("client", "--host", daemon.host, *words)

    Path(name := "矩 a&b=%41.bin").write_bytes(content := os.urandom(5_000_000))
    assert client("--sync", name, "~/a/b").returncode == 0
    assert client("--hostcmd", "chmod +x -R ~/a").returncode == 0
    for local, remote, found in [
        ("one", f"~/a/b/{name}", "one"),
        ("into/", "a", f"into/a/b/{name}"),
    ]:
        assert client("--get", local, remote).returncode == 0
        assert Path(found).read_bytes() == content and os.access(found, os.X_OK)
    assert "already exists" in client("--get", "one", f"a/b/{name}").stderr
    assert "No such file" in client("--get", "two", "missing").stderr
    assert client("--hostcmd", "echo $HOME '*  *'; id > x").stdout == "$HOME *  *; id > x\n"
    assert client("--hostcmd", "sh -c 'exit 5'").returncode == 5


@pytest.mark.parametrize(
    ("written", "endpoint"),
    [
        ("Box", "box:22118"),
        (" 10.0.0.1:5 ", "10.0.0.1:5"),
        ("::1", "[::1]:22118"),
        ("[::1]:5", "[::1]:5"),
    ],
)
def test_addresses(written, endpoint):
    assert address.parse(written).endpoint == endpoint


@pytest.mark.parametrize(
    "written", ["", "a:b", "a:70000", "me@box", "http://a", "ssh://-oX=y", "ssh://-a@b"]
)
def test_bad_addresses(written):
    with pytest.raises(spanloom.SettingsError, match="expected HOST"):
        address.parse(written)
