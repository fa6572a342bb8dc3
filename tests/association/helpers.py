"""Fit MA-CBxDP on simulated cohorts, and count true and false discoveries."""

import numpy as np

from omicweave.association.design import AssociationDesign
from omicweave.association.estimators import MACBxDP
from omicweave.association.gxe import MainEffectFit, find_interactions
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.stats.ld import compute_ld_r2

MIN_SAME_LOCUS_R2 = 0.5
FIXED_HYPERPARAMETERS = {
    "variant_penalty": 0.4,
    "interaction_penalty": 0.6,
    "block_penalty": 0.2,
    "decorrelation": 0,
}


def fit_and_test_pairs(cohort, parameters=None):
    """Return the design, the fitted estimator and the G x E table."""
    parameters = MACBxDPParameters.model_validate(parameters or {})
    design = AssociationDesign(cohort, parameters, 0, "cpu")
    estimator = MACBxDP(parameters).fit_design(design)
    main_fit = MainEffectFit.from_estimator(estimator, design)
    results = find_interactions(design.cohort, estimator.model_, main_fit, parameters, "cpu")
    return design, estimator, results.table


def compute_same_locus_mask(layer, reported, causal):
    """Return the (n_reported, n_causal) mask of variant pairs in strong LD."""
    rows, columns = (layer.features.index.get_indexer(list(names)) for names in (reported, causal))
    return compute_ld_r2(layer, rows, columns) >= MIN_SAME_LOCUS_R2


def count_true_and_false_pairs(simulation, gxe):
    """Count the recovered causal pairs, and the selected rows that match no causal pair."""
    selected = gxe[gxe["selected"]]
    if not simulation.causal_pairs or selected.empty:
        return 0, len(selected)
    variants, exposures = zip(*simulation.causal_pairs, strict=True)
    matches = compute_same_locus_mask(
        simulation.cohort.layers["dna"], selected["variant"], variants
    )
    matches &= selected["exposure"].to_numpy()[:, None] == np.array(exposures)
    return int(matches.any(axis=0).sum()), int((~matches.any(axis=1)).sum())


def count_recovered_loci(simulation, model):
    """Count the causal loci tagged by a variant with a nonzero main effect."""
    reported = model.build_weight_table().query("layer == 'dna'")["feature"].unique()
    layer = simulation.cohort.layers["dna"]
    return int(
        compute_same_locus_mask(layer, reported, simulation.causal_variants).any(axis=0).sum()
    )
