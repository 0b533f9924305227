"""XRT: the real runtime without a card, and a large trace file."""

import json
import os
import statistics
import sys
from unittest.mock import patch

from exporting import clear
from measure import HERE, SPANLOOM, alternate, print_table, run
from recording import count, recorded

COPIES, SPANS = 100_000, 5  # each is a range, and two calls with their transfers


def _support():
    sys.path.append(str(HERE.parent / "tests"))
    import xrt_support

    return xrt_support


def live(folder, rounds):
    (place := folder / "xrt-host").mkdir(exist_ok=True)
    host, variables = _support().build_host(place)
    lost, bounds_us, errors_us = 0, [], []
    with patch.dict(os.environ, variables):
        for _ in range(rounds):
            before, after = map(int, recorded(folder, "--item", "xrt", host, COPIES).output.split())
            own = "category = 'user' OR name IN ('xrt::bo::sync', 'READ', 'WRITE')"
            lost += COPIES * SPANS - count(folder / "run.loom", own)
            metadata = json.loads((folder / "run.loom/metadata-0.json").read_bytes())
            (clock,) = metadata["xrt"]["clocks"].values()
            bounds_us.append(clock["error_ns"] / 1e3)
            errors_us.append(abs(clock["zero_ns"] - (before + after) // 2) / 1e3)
    figures = [
        f"{pick(us):,.0f}" for us in (errors_us, bounds_us) for pick in (statistics.median, max)
    ]
    print_table(
        f"{COPIES * SPANS:,} spans from real XRT",
        ["spans lost", "clock error, us", "at worst", "stored bound, us", "at worst"],
        [[str(lost), *figures]],
    )


def files(folder, rounds):
    support, file, rows = _support(), folder / "native_trace.csv", []
    head, _, tail = support.vtf([], ["xrt::bo::sync"]).partition("EVENTS\n")
    for spans in (1_000_000, 10_000_000):
        with file.open("w") as text:
            text.write(f"{head}EVENTS\n")
            text.writelines(
                f"{n},0,{n // 1000}.{n % 1000:03}017,1,API_CALL,1\n"
                f"{n + 1},{n},{n // 1000}.{n % 1000:03}{n % 900 + 100},1,API_CALL,1\n"
                for n in range(1, 2 * spans, 2)
            )
            text.write(tail)

        def convert():
            return run(SPANLOOM, "convert", file, "-o", clear(folder / "out.loom"))

        done, size = alternate({"": convert}, rounds)[""], file.stat().st_size
        assert count(folder / "out.loom", "true") == spans
        speed = f"{spans / done.seconds / 1e6:.1f}"
        rows.append([f"{size / 1e6:,.0f}", f"{done.seconds:.2f}", speed, f"{done.peak_mb:.0f}"])
    file.unlink()
    print_table(
        "An XRT trace file, into the store", ["MB", "seconds", "M spans/s", "peak MB"], rows
    )


JOBS = {"xrt-live": live, "xrt-file": files}
