from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.simulate.association import (
    simulate_association,
    simulate_exposures,
    simulate_genotypes,
    simulate_phenotypes,
)
from tests.association.helpers import (
    FIXED_HYPERPARAMETERS,
    count_true_and_false_pairs,
    fit_and_test_pairs,
)
from tests.association.null_scenarios import BLOCK_SIZES, NULL_SCENARIOS


def test_causal_pairs_selected_once_per_locus():
    simulation = simulate_association(
        600, 600, 3, loci=3, pairs=2, interaction_fraction=0.25, blocks=BLOCK_SIZES
    )
    gxe = fit_and_test_pairs(simulation.cohort, FIXED_HYPERPARAMETERS)[2]
    selected = gxe[gxe["selected"]]
    assert count_true_and_false_pairs(simulation, gxe) == (2, 0)
    assert len(selected) == 2
    assert (selected["locus_variants"].str.split().str.len() > 1).all()
    assert (np.sign(selected["weight"]) == np.sign(selected["z"])).all()
    assert (selected["counted_allele"] == "A").all()
    assert gxe["q_value"].is_monotonic_increasing


def test_correlated_null_exposure_not_selected():
    rng = np.random.default_rng(0)
    genotypes, exposures = simulate_genotypes(1000, 200, rng), simulate_exposures(1000, 1, rng)
    simulation = simulate_phenotypes(
        genotypes, exposures, rng, 2, 1, interaction_fraction=0.3, blocks=BLOCK_SIZES
    )
    correlated_exposures = simulation.cohort.exposures.assign(
        proxy=lambda e: e["exposure0"] + rng.normal(0, 0.7, 1000)
    )
    gxe = fit_and_test_pairs(
        replace(simulation.cohort, exposures=correlated_exposures), FIXED_HYPERPARAMETERS
    )[2]
    assert count_true_and_false_pairs(simulation, gxe) == (1, 0)


def test_reference_level_interaction_detected():
    rng = np.random.default_rng(0)
    season = rng.choice(["autumn", "spring", "summer", "winter"], 600)
    autumn = pd.DataFrame({"season": (season == "autumn").astype(float)})
    genotypes = simulate_genotypes(600, 200, rng)
    simulation = simulate_phenotypes(
        genotypes, autumn, rng, 2, 1, interaction_fraction=0.2, blocks=BLOCK_SIZES
    )
    season = pd.Categorical(season)
    season[:20] = np.nan
    cohort = replace(simulation.cohort, exposures=simulation.cohort.exposures.assign(season=season))
    gxe = fit_and_test_pairs(cohort, FIXED_HYPERPARAMETERS)[2]
    assert count_true_and_false_pairs(simulation, gxe) == (1, 0)
    assert gxe["term"][0] == "season=autumn"


def test_interactions_detected_without_main_effects():
    simulation = simulate_association(
        600, 600, 3, loci=0, pairs=2, interaction_fraction=0.2, blocks=BLOCK_SIZES
    )
    gxe = fit_and_test_pairs(simulation.cohort, FIXED_HYPERPARAMETERS)[2]
    assert count_true_and_false_pairs(simulation, gxe) == (2, 0)


@pytest.mark.parametrize("simulate_null", NULL_SCENARIOS)
def test_no_selection_under_null(simulate_null):
    gxe = fit_and_test_pairs(simulate_null(np.random.default_rng(0)), FIXED_HYPERPARAMETERS)[2]
    assert gxe["q_value"].between(0.05, 1).all()
