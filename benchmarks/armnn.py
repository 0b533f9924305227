"""Arm NN: the real library at its greatest rate, and a large capture file."""

import json
import subprocess
import tempfile
from pathlib import Path

from exporting import clear
from measure import HERE, SPANLOOM, FailedError, alternate, print_table, run
from recording import count, recorded

RUNS, SPANS, RECORDS = 10_000, 6, 57  # of the program, and for each of its inferences


def built(folder):
    source = HERE.parent / "tests/data/inferring.cpp"
    subprocess.run(
        ["g++", "-O1", "-w", source, "-o", folder / "app", "-larmnn", "-pthread"], check=True
    )
    return folder / "app"


def live(folder, rounds):
    app, rows = built(folder), []
    for width in [16_384] * rounds + [256] * rounds:
        try:
            began, ended = map(
                int,
                recorded(
                    folder, "--item", "armnn", app, RUNS, 0, "one-cpu", f"width={width}"
                ).output.split(),
            )
        except FailedError as error:
            rows.append(["", f"the program failed: {error}"])
        else:
            lost = RUNS * SPANS - count(folder / "run.loom", "true")
            rows.append([f"{RUNS * RECORDS / (ended - began) * 1e3:.2f}", str(lost)])
    print_table(f"{RUNS:,} inferences with no pause", ["M records/s", "spans lost"], rows)


def capture(folder, rounds):
    app, rows = built(folder), []
    for runs in (27_000, 270_000):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:  # a disk is too slow for it
            run(app, runs, 0, "one-cpu", f"file={(file := Path(memory, 'capture'))}")

            def convert(file=file):
                return run(SPANLOOM, "convert", file, "-o", clear(folder / "out.loom"))

            done, size = alternate({"": convert}, rounds)[""], file.stat().st_size
        query = "SELECT count(*) AS n FROM spans", "--format", "json"
        assert (
            json.loads(run(SPANLOOM, "sql", folder / "out.loom", *query).output)[0]["n"]
            == runs * SPANS
        )
        rows.append(
            [
                f"{size / 1e6:,.0f}",
                f"{done.seconds:.2f}",
                f"{runs * RECORDS / done.seconds / 1e6:.1f}",
                f"{done.peak_mb:.0f}",
            ]
        )
    print_table("A capture, into the store", ["MB", "seconds", "M records/s", "peak MB"], rows)


JOBS = {"armnn-live": live, "armnn-capture": capture}
