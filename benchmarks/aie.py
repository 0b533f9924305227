"""Raw AI Engine words, into the store."""

import gzip
import json
import os
import sys
from pathlib import Path

from exporting import clear
from measure import SPANLOOM, alternate, print_table, run

CAPTURE, SPANS = "amd/aie/matmul-full-buffer.txt.gz", 23_784
SLOTS = "PORT_RUNNING_0:in,PORT_RUNNING_1:in,PORT_RUNNING_2:out,INSTR_EVENT_0,INSTR_EVENT_1"
SLOTS += ",MEMORY_STALL,LOCK_STALL,INSTR_VECTOR"


def decode(folder, rounds):
    corpus = os.environ.get("SPANLOOM_CORPUS") or sys.exit("it needs SPANLOOM_CORPUS")
    text, rows = gzip.decompress(Path(corpus, CAPTURE).read_bytes()).strip() + b"\n", []
    for copies in (68, 680, 6800):
        with (words := folder / "words.txt").open("wb") as file:
            file.writelines([text] * copies)

        def once(words=words):
            return run(
                SPANLOOM, "aie", "decode", words, "--slots", SLOTS, "-o", clear(folder / "out.loom")
            )

        done = alternate({"": once}, rounds if copies < 1000 else 1)[""]
        query = "SELECT count(*) AS n FROM spans WHERE category = 'aie_event'", "--format", "json"
        count = json.loads(run(SPANLOOM, "sql", folder / "out.loom", *query).output)[0]["n"]
        assert count == copies * SPANS
        figures = len(text) * copies / 1e6, done.seconds, count / done.seconds / 1e6, done.peak_mb
        rows.append([f"{figure:,.1f}" for figure in figures])
    print_table("Text, into the store", ["MB", "seconds", "M spans/s", "peak MB"], rows)


JOBS = {"aie": decode}
