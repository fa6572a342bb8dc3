"""Report inputs computed from a toy cohort whose top features have names that need escaping."""

from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.core.storable import Skipped
from omicweave.evaluation.comparison import evaluate_runs
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.interpretation.biomarkers import find_biomarkers
from omicweave.interpretation.followups.markers import select_markers
from omicweave.interpretation.followups.runner import run_followup_analyses
from omicweave.interpretation.subnetworks import prune_prior_graph
from omicweave.io.references.associations import read_eqtls, read_gwas_atlas
from omicweave.io.references.expression_atlases import read_tissue_expression
from omicweave.io.references.gene_sets import read_gene_sets
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.interpretation import FollowupParameters, InterpretationParameters
from omicweave.report.inputs import ReportInputs
from omicweave.simulate.files import write_followup_references
from tests.evaluation.helpers import CovariancePredictor, make_splits
from tests.toy import make_toy_cohort, make_toy_prior

SCRIPT_INJECTION_NAME, FORMULA_INJECTION_NAME = "</script><script>alert(1)</script>", "=1+1"
UNSAFE_FEATURE_NAMES = {
    "rna2": SCRIPT_INJECTION_NAME,
    "protein0": FORMULA_INJECTION_NAME,
    "protein1": r"$\frac{$ 蛋白",
    "rna3": "long_" * 30,
}
FAST_EVALUATION_PARAMETERS = EvaluationParameters(bootstraps=50, permutations=99)


def make_cohort_with_unsafe_names(**options):
    cohort = make_toy_cohort(**options)
    layers = {
        name: replace(layer, features=layer.features.rename(index=UNSAFE_FEATURE_NAMES))
        for name, layer in cohort.layers.items()
    }
    return replace(cohort, layers=layers, name="<b>toy</b>")


def build_prediction_inputs(cohort, parameters=FAST_EVALUATION_PARAMETERS, methods=None):
    """Build report inputs with the evaluation results and the biomarkers."""
    methods = methods or {"weave": CovariancePredictor(), "ridge": CovariancePredictor(0.5)}
    methods["mogonet"] = Skipped("Disabled in this test.")
    runs = cross_validate(methods, cohort, make_splits(cohort), refit_on_complete=["weave"])
    metrics, evaluation = evaluate_runs(runs, cohort, parameters)
    markers = find_biomarkers(
        {"weave": runs["weave"].get_fold_importances()},
        cohort,
        InterpretationParameters(resamples=2),
    )
    return ReportInputs(
        cohort,
        metrics=metrics,
        evaluation=evaluation,
        biomarkers=markers,
        evaluation_parameters=parameters,
    )


def add_interpretation_results(inputs, directory):
    """Add sub-networks and follow-ups to `inputs`, writing reference files to `directory`."""
    cohort, markers, prior = inputs.cohort, inputs.biomarkers, make_toy_prior()
    prior = replace(prior, nodes=prior.nodes.replace({"feature": UNSAFE_FEATURE_NAMES}))
    weights = np.random.default_rng(0).choice(
        [1.0, -1.0, 0.001], len(prior.edges), p=[0.3, 0.2, 0.5]
    )
    subnetworks = prune_prior_graph(
        prior, weights, markers[["layer", "feature", "score", "direction"]]
    )

    genes = [f"G{j}" for j in range(30)]
    snps = cohort.layers["dna"].features
    eqtls = pd.DataFrame({"variant": snps.index, "gene": genes, "slope": 0.5})
    write_followup_references(directory, snps, genes, eqtls, ["dna0"], genes[:4], seed=0)
    references = {
        "gene_sets": read_gene_sets(directory / "followup/pathways.gmt"),
        "eqtls": read_eqtls(directory / "followup/eqtls"),
        "gwas_atlas": read_gwas_atlas(directory / "followup/gwas_atlas"),
        "tissue_expression": read_tissue_expression(directory / "followup/tissue_expression.gct"),
    }
    parameters = FollowupParameters(
        markers={"features": ["dna0"]},
        mediation={"resamples": 100},
        enrichment={"min_size": 1},
        scan={"plotted_loci": 1},
    )
    marker_set = select_markers(cohort, markers, parameters.markers)
    followups = run_followup_analyses(cohort, marker_set, references, parameters)
    return replace(inputs, prior=prior, subnetworks=subnetworks, followups=followups)
