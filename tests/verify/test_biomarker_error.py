"""False discovery rate and power of `selected`, compared with lasso stability selection."""

import numpy as np
import pytest

from omicweave.evaluation.cross_validation import cross_validate
from omicweave.interpretation.biomarkers import find_biomarkers
from omicweave.models.linear.estimators import Lasso
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.parameters.simulation import Simulation
from omicweave.preprocessing.ingestion.folds import make_folds
from omicweave.simulate import simulate_study
from tests.interpretation.helpers import (
    make_marker_cohort,
    make_uniform_importances,
    permute_outcome,
    run_stability_selection,
    to_clumps,
)

pytestmark = pytest.mark.verify

PARAMETERS = InterpretationParameters(resamples=1)
SCENARIOS = {
    "independent features": {"correlation": 0},
    "blocks with r = 0.5": {},
    "blocks with r = 0.8": {"correlation": 0.8},
    "300 subjects": {"n": 300, "effect": 0.7},
    "families of 4": {"family_size": 4},
    "reverse causation": {"reverse_causation": True, "n": 300, "effect": 0.7},
    "correlated causal markers": {"same_block": True},
    "case-dependent missingness": {"case_missing_rate": 0.2},
    "multiclass": {"kind": "multiclass"},
    "continuous": {"kind": "continuous", "n": 400},
    "survival": {"kind": "survival", "n": 400},
}
XFAIL_POWER_GAPS = {"correlated causal markers": 0.12, "case-dependent missingness": 0.02}


def simulate_default_study(seed):
    """Simulate the default study. SNPs are clumped by LD block, and peptides by protein."""
    study = simulate_study(Simulation(seed=seed))
    clump_ids = {**study.ground_truth.genome.variants["locus"], **study.ground_truth.peptide_genes}
    causal_markers = zip(study.markers["layer"], study.markers["feature"], strict=True)
    return (
        study.discovery.to_cohort("binary"),
        set(causal_markers),
        lambda markers: {(layer, clump_ids.get(feature, feature)) for layer, feature in markers},
    )


def simulate_scenario(name, seed):
    if name == "simulation":
        return simulate_default_study(seed)
    return *make_marker_cohort(seed, **SCENARIOS[name]), to_clumps


def select_markers(cohort, **importances):
    """Select markers for each method. With uniform importances, only p-values decide."""
    table = find_biomarkers(
        {"dense": make_uniform_importances(cohort)} | importances, cohort, PARAMETERS
    )
    selected = table[table["selected"]]
    return {
        method: set(selected[selected["method"] == method].set_index(["layer", "feature"]).index)
        for method in ("dense", *importances)
    }


@pytest.mark.parametrize(
    ("name", "cohort_count"), [("simulation", 20), *((name, 40) for name in SCENARIOS)]
)
def test_marker_selection_operating_characteristics(name, cohort_count):
    rates, null_is_empty = {}, []
    for seed in range(cohort_count):
        cohort, causal_markers, map_to_clumps = simulate_scenario(name, seed)
        importances = {}
        if name == "blocks with r = 0.5":
            run = cross_validate({"lasso": Lasso()}, cohort, make_folds(cohort))["lasso"]
            importances["lasso"] = run.get_fold_importances()
        markers_by_method = select_markers(cohort, **importances) | {
            "stability": run_stability_selection(cohort, seed)
        }
        for method, markers in markers_by_method.items():
            selected, causal = map_to_clumps(markers), map_to_clumps(causal_markers)
            row = (
                len(selected - causal) / max(len(selected), 1),
                len(selected & causal) / len(causal),
            )
            rates.setdefault(method, []).append(row)
        null_is_empty.append(not select_markers(permute_outcome(cohort, seed))["dense"])
    mean_rates = {method: np.mean(rows, axis=0) for method, rows in rates.items()}
    summary = "; ".join(
        f"{m} FDR {fdr:.3f} power {power:.3f}" for m, (fdr, power) in mean_rates.items()
    )
    print(
        f"\n{name}: {summary}; shuffled: nothing selected in {sum(null_is_empty)} of {cohort_count}"
    )
    stability_rates = mean_rates.pop("stability")
    assert np.mean(null_is_empty) >= 0.9
    assert all(fdr <= PARAMETERS.fdr for fdr, _ in mean_rates.values())
    if 0 < stability_rates[1] - mean_rates["dense"][1] < XFAIL_POWER_GAPS.get(name, 0):
        pytest.xfail("Stability selection has more power here; see docs/biomarkers.md.")
    assert mean_rates["dense"][1] >= stability_rates[1]
