"""Run the benchmarks on one thread, and write data/benchmarks.csv."""

import argparse
import importlib
import time
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

BENCHMARK_DIRECTORY = Path(__file__).parent
SUITE_NAMES = sorted(
    path.stem
    for path in BENCHMARK_DIRECTORY.glob("[!_]*.py")
    if "\ndef iter_benchmarks(" in path.read_text()
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "areas", nargs="*", help=f"any of: {', '.join(SUITE_NAMES)}; all by default"
    )
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument(
        "--cpu-time", action="store_true", help="measure CPU time instead of wall-clock time"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    torch.set_num_threads(1)
    rows = []
    for suite_name in options.areas or SUITE_NAMES:
        module = importlib.import_module(f"benchmarks.{suite_name}")
        for scale in options.scales:
            with threadpool_limits(1):
                for benchmark in module.iter_benchmarks(scale):
                    rows.append(row := benchmark.run(clock))
                    print(
                        "{name} [{size}]: {ours_s:.3g} s vs. {peer_s:.3g} s ({peer}), "
                        "{ratio:.1f} times as fast; lower bound {limit_s:.3g} s".format(**row),
                        flush=True,
                    )
    if not options.areas:
        pd.DataFrame(rows).to_csv(
            BENCHMARK_DIRECTORY.parent / "data" / "benchmarks.csv", index=False
        )


main()
