"""Time and peak memory of `kedro run --pipelines ingestion,macbxdp` on a PLINK file.

python -m benchmarks.genome_wide 50000 500000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from bed_reader import create_bed

from omicweave.simulate.association import (
    simulate_exposures,
    simulate_genotypes,
    simulate_phenotypes,
)

SNP_BLOCK_SIZE = 10_000


def write_cohort(directory, n_subjects, n_variants, n_exposures):
    """Write a simulated study and its Kedro configuration to `directory`.

    The causal variants are in the first block. Later blocks are copies with permuted subjects.
    """
    rng = np.random.default_rng(0)
    causal_block = simulate_genotypes(n_subjects, SNP_BLOCK_SIZE, rng)
    simulation = simulate_phenotypes(
        causal_block, simulate_exposures(n_subjects, n_exposures, rng), rng
    )
    cohort, variant_indices = simulation.cohort, np.arange(n_variants)
    properties = {
        "iid": cohort.subjects,
        "sid": [f"snp{j}" for j in variant_indices],
        "chromosome": (1 + variant_indices * 22 // n_variants).astype(str),
        "bp_position": 1 + 2000 * variant_indices,
    }
    with create_bed(directory / "dna.bed", n_subjects, n_variants, properties) as bed:
        for start in range(0, n_variants, SNP_BLOCK_SIZE):
            rows = rng.permutation(n_subjects) if start else np.arange(n_subjects)
            for calls in causal_block.source.T[: n_variants - start].take(rows, axis=1):
                calls[rng.integers(n_subjects, size=n_subjects // 200)] = -127
                bed.write(calls)

    layer_entries = {"dna": {"filepath": "dna.bed", "role": "variant"}}
    for name, layer in cohort.get_layers_by_role("phenotype").items():
        table = pd.DataFrame(layer.read(), cohort.subjects, layer.features.index)
        table.to_csv(directory / f"{name}.csv", index_label="subject")
        layer_entries[name] = {"filepath": f"{name}.csv", "role": "phenotype"}
    subjects = cohort.exposures.assign(score=cohort.target.values)
    subjects.to_csv(directory / "subjects.csv", index_label="subject")
    catalog = {
        "subjects": {"type": "omicweave.datasets.Table", "filepath": "subjects.csv"},
        "layers": {"type": "omicweave.datasets.Layers", "members": layer_entries},
    }
    study_parameters = {
        "outcome": {"column": "score", "kind": "continuous"},
        "exposures": list(cohort.exposures),
    }
    (directory / "catalog.yml").write_text(yaml.safe_dump(catalog))
    (directory / "parameters.yml").write_text(yaml.safe_dump({"study": study_parameters}))
    (directory / "globals.yml").write_text(yaml.safe_dump({"output_dir": str(directory / "out")}))
    return simulation


def measure_run(n_subjects, n_variants, n_exposures):
    """Time one single-process run, whose peak memory bounds that of any worker process."""
    with tempfile.TemporaryDirectory() as environment:
        directory = Path(environment)
        simulation = write_cohort(directory, n_subjects, n_variants, n_exposures)
        command = [sys.executable, "-m", "kedro", "run", "--env", environment]
        command += ["--pipelines", "ingestion,macbxdp", "--params", "compute.workers=1"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            raise SystemExit(
                f"kedro run failed with exit code {os.waitstatus_to_exitcode(status)}."
            )
        gxe = pd.read_csv(directory / "out" / "results" / "gxe.csv").query("selected")
        print(
            f"{n_subjects:,} x {n_variants:,}: {time.perf_counter() - start:.0f} s, "
            f"{usage.ru_utime + usage.ru_stime:.0f} CPU s, peak {usage.ru_maxrss / 1e6:.2f} GB\n"
            f"causal {sorted(simulation.causal_pairs)}\n"
            f"selected {sorted(zip(gxe['variant'], gxe['exposure'], strict=True))}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="+", type=int)
    parser.add_argument("--subjects", type=int, default=2000)
    parser.add_argument("--exposures", type=int, default=8)
    options = parser.parse_args()
    for n_variants in options.variants:
        measure_run(options.subjects, n_variants, options.exposures)
