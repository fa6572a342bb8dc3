"""Power, error control and held-out CCC of MA-CBxDP with its default settings."""

import time
import timeit
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from threadpoolctl import threadpool_limits

from omicweave.association.estimators import SMCCA, AdaSMCCA, MACBxDP, RelPMDCCA
from omicweave.core.layer import Layer
from omicweave.core.splitting import assign_folds
from omicweave.parameters.methods import METHODS
from omicweave.simulate.association import (
    simulate_association,
    simulate_exposures,
    simulate_genotypes,
    simulate_phenotypes,
)
from reference.association_views import SINGLE_FIT_PARAMETERS, compute_mean_ccc, iter_adjusted_views
from reference.cca_zoo_process import SPAN_CCA, CcaZooProcess
from tests.association.helpers import (
    FIXED_HYPERPARAMETERS,
    count_recovered_loci,
    count_true_and_false_pairs,
    fit_and_test_pairs,
)
from tests.association.null_scenarios import NULL_SCENARIOS

pytestmark = pytest.mark.verify

COHORT_COUNT = 20
CCA_ZOO_ESTIMATORS = {"zoo_span": SPAN_CCA} | {
    f"zoo_ipls_{alpha}": (
        "IPLSCCA",
        {"alpha": [alpha, *[0.05] * 4], "tol": 1e-3, "random_state": 0},
    )
    for alpha in (0.07, 0.1, 0.14)
}


def read_genotypes(path):
    with open_bed(path) as bed:
        features = {"gene": "", "chromosome": bed.chromosome, "position": bed.bp_position}
        return Layer.from_array(bed.read(dtype="int8"), "variant", pd.DataFrame(features, bed.sid))


def iter_simulations(source, request, **effects):
    """Yield (simulation, training mask). Mice in one cage share a fifth of their noise variance."""
    if source != "simulated":
        directory = request.getfixturevalue("real_data") / "cohorts" / source
        genotypes = read_genotypes(next(directory.glob("*.bed")))
    for seed in range(500, 500 + COHORT_COUNT):
        rng = np.random.default_rng(seed)
        if source == "simulated":
            genotypes = simulate_genotypes(1200, 10_000, rng)
        n = len(genotypes.rows)
        exposures = simulate_exposures(n, 8, rng)
        noise, groups = rng.standard_normal(n), np.arange(n)
        if source == "hs_mice":
            mice = pd.read_csv(directory / "phenotypes.tsv.gz", sep="\t")
            exposures["exposure2"] = (mice["GENDER"] == "M").astype(float)
            exposures["exposure5"] = (mice["Obesity.Date.Season"] == "summer").astype(float)
            groups = pd.factorize(mice["cage"])[0]
            noise += 0.5 * rng.standard_normal(n)[groups]
        simulation = simulate_phenotypes(genotypes, exposures, rng, noise=noise, **effects)
        cohort = replace(simulation.cohort, groups=groups)
        yield replace(simulation, cohort=cohort), assign_folds(cohort, 3, seed) > 0


@pytest.mark.parametrize("source", ["simulated", "hs_mice"])
def test_causal_effect_recovery(source, request):
    """cca-zoo's penalty is selected post hoc on the test subjects, which favours it."""
    counts, cccs = [], []
    for simulation, train_mask in iter_simulations(source, request):
        train, test = simulation.cohort.take(train_mask), simulation.cohort.take(~train_mask)
        design, estimator, gxe = fit_and_test_pairs(train)
        locus_count = count_recovered_loci(simulation, estimator.model_)
        pair_counts = count_true_and_false_pairs(simulation, gxe)
        counts.append((locus_count, *pair_counts, gxe["selected"].sum()))
        ccc = {"macbxdp": estimator.score(test)}
        for name in design.parameters.baselines:
            baseline = METHODS[name].make_estimator(design.parameters, 0, "cpu")
            ccc[name] = baseline.fit_design(design).score(test)
        (_, views), (_, test_views) = iter_adjusted_views(train, test)
        with CcaZooProcess(views, test_views) as cca_zoo:
            for name, zoo_config in CCA_ZOO_ESTIMATORS.items():
                ccc[name] = compute_mean_ccc(cca_zoo.predict_test_variates(*zoo_config))
        cccs.append(ccc)
        print(np.array(counts[-1]), np.round(list(cccs[-1].values()), 2), flush=True)

    loci, pairs, false_pairs, selected = np.transpose(counts)
    fdr, ccc = np.mean(false_pairs / np.maximum(selected, 1)), pd.DataFrame(cccs).mean()
    print(f"{source}: loci {loci.mean() / 8:.3f}, pairs {pairs.mean() / 4:.3f}, FDR {fdr:.3f}")
    print(ccc.round(3).to_dict())
    assert loci.mean() / 8 >= 0.9
    assert pairs.mean() / 4 >= 0.75
    assert fdr <= 0.1
    assert ccc["macbxdp"] >= ccc.drop("macbxdp").max() + 0.05


@pytest.mark.parametrize("source", ["simulated", "hs_mice", "kg_eur_apoe"])
def test_no_selection_under_null(source, request):
    empty_count = 0
    for simulation, train_mask in iter_simulations(source, request, pairs=0):
        cohort = simulation.cohort.take(train_mask) if source == "simulated" else simulation.cohort
        empty_count += not fit_and_test_pairs(cohort)[2]["selected"].any()
    print(f"{source}: nothing selected in {empty_count} of {COHORT_COUNT} cohorts", flush=True)
    assert empty_count >= 0.9 * COHORT_COUNT


@pytest.mark.parametrize("simulate_null", NULL_SCENARIOS)
def test_no_selection_under_confounded_null(simulate_null):
    tables = [
        fit_and_test_pairs(simulate_null(np.random.default_rng(seed)), FIXED_HYPERPARAMETERS)[2]
        for seed in range(30)
    ]
    empty_count = sum(not gxe["selected"].any() for gxe in tables)
    print(
        f"{simulate_null.__name__}: nothing selected in {empty_count} of {len(tables)} cohorts",
        flush=True,
    )
    assert empty_count >= 0.9 * len(tables)


def measure_fit_cost(estimator, cohort):
    """Return the minimum CPU seconds of three fits, and the peak traced memory in MB."""
    tracemalloc.start()
    estimator.fit(cohort)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    durations = timeit.repeat(
        lambda: estimator.fit(cohort), timer=time.process_time, repeat=3, number=1
    )
    return min(durations), peak_bytes / 1e6


@pytest.mark.parametrize(
    "estimator",
    [MACBxDP(SINGLE_FIT_PARAMETERS), MACBxDP(), SMCCA(), AdaSMCCA(), RelPMDCCA()],
    ids=["one fit", "tuned", "smcca", "adasmcca", "relpmdcca"],
)
def test_fit_cost_scales_linearly_to_ten_times_the_subjects_or_snps(estimator):
    estimator.fit(simulate_association(100, 500).cohort)  # JIT warm-up
    shapes = [(800, 10_000), (8000, 10_000), (800, 100_000)]
    with threadpool_limits(1):
        costs = [measure_fit_cost(estimator, simulate_association(*s).cohort) for s in shapes]
    table = pd.DataFrame(costs, shapes, ["seconds", "MB"])
    print(f"\n{table.round(2)}")
    assert (table / table.iloc[0]).max(axis=None) <= 12
    assert table["MB"].iloc[-1] < 800 * 100_000 * 4 / 1e6 / 2  # half of the genotypes as floats
