"""Cut the link and kill the client at random moments of one job: `cuts.py ROUNDS SEED`."""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hosts import Wire, numbered, numbers_in, serving
from support import SPANLOOM, notices, wait_for

import spanloom


def survive(folder, rounds, seed):
    """The number of spans that the program made, after checking that each is there once."""
    source, trace, stop = random.Random(seed), folder / "run.loom", folder / "stop"
    with (
        serving(folder / "workspace", "--spool-size", "8M") as daemon,
        closing(Wire(daemon.port)) as wire,
        (folder / "output").open("w+") as output,
    ):

        def start(*words):
            return subprocess.Popen([SPANLOOM, *map(str, words)], stdout=output)

        client = start("record", "--host", wire.host, "-o", trace, *numbered(0, 8, stop))
        try:
            wait_for(lambda: os.path.getsize(output.name))
            for number in range(rounds):
                wire.cut_at = mark = wire.passed_bytes + source.randrange(600_000)
                if number % 2:
                    wire.cut_at = None
                wait_for(lambda mark=mark: wire.passed_bytes > mark)
                if number % 2:
                    time.sleep(source.random() ** 3 / 10)
                    client.kill()
                    assert client.wait() == -9
                    client = start("fetch", trace)
        finally:
            stop.touch()
        assert client.wait(120) == 0
        output.seek(0)
        made = int(output.read().split()[-1])
    with spanloom.open(trace) as opened:
        assert (numbers_in(opened), notices(opened)) == ((made,) * 3, {})
    return made


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ |= dict.fromkeys(
            ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "SPANLOOM_CACHE_DIR"), name
        )
        print(f"{survive(Path(name), *map(int, sys.argv[1:])):,} spans, none lost or doubled")
