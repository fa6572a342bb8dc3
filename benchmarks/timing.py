"""Timing of one workload with omicweave and with a peer implementation."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_ROUNDS = 5
TIME_BUDGET_SECONDS = 4


@dataclass
class Benchmark:
    """A workload, its two implementations and an optional check that their results agree."""

    name: str
    size: str
    run_omicweave: Callable[[], Any]
    peer_name: str
    run_peer: Callable[[], Any]
    omicweave_units: float = 1
    """Units of work (such as models times epochs) per call. Times are reported per unit."""
    peer_units: float = 1
    check_agreement: Callable[[Any, Any], None] | None = None
    """Takes the omicweave and peer results, and asserts that their accuracy is comparable."""
    run_lower_bound: Callable[[], Any] | None = None
    """The unavoidable work of one `run_omicweave` call, such as its matrix products."""
    get_peer_cpu_time: Callable[[], float] | None = None
    """The CPU clock of a peer that runs in another process."""

    def run(self, clock=time.perf_counter):
        """Return a row of benchmarks.csv, with median times over interleaved rounds.

        An untimed warm-up call of `run_omicweave` triggers compilation and measures peak memory.
        """
        tracemalloc.start()
        self.run_omicweave()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        functions = {"omicweave": self.run_omicweave, "peer": self.run_peer}
        if self.run_lower_bound:
            functions["lower_bound"] = self.run_lower_bound
        clocks = dict.fromkeys(functions, clock)
        if clock is time.process_time and self.get_peer_cpu_time:
            clocks["peer"] = self.get_peer_cpu_time
        times, results, start = {name: [] for name in functions}, {}, clock()
        for _ in range(MAX_ROUNDS):
            for name, function in functions.items():
                call_start = clocks[name]()
                results[name] = function()
                times[name].append(clocks[name]() - call_start)
            if clock() - start > TIME_BUDGET_SECONDS:
                break
        if self.check_agreement:
            self.check_agreement(results["omicweave"], results["peer"])
        median_seconds = {name: statistics.median(values) for name, values in times.items()}
        omicweave_seconds = median_seconds["omicweave"] / self.omicweave_units
        peer_seconds = median_seconds["peer"] / self.peer_units
        return {
            "name": self.name,
            "size": self.size,
            "ours_s": omicweave_seconds,
            "peer": self.peer_name,
            "peer_s": peer_seconds,
            "ratio": peer_seconds / omicweave_seconds,
            "limit_s": median_seconds.get("lower_bound", float("nan")) / self.omicweave_units,
            "peak_mb": peak_bytes / 1e6,
        }
