"""No follow-up table or G x E cell determines the values of fewer than five subjects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from omicweave.association.gxe import compute_interaction_profiles
from omicweave.association.gxe_score_statistics import ResponseVariate
from omicweave.core.cohort import Outcome
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.association_scan import scan_traits
from omicweave.interpretation.followups.design import FollowupDesign
from omicweave.interpretation.followups.marker_tests import (
    run_anova,
    run_correlation_tests,
    run_mediation_analysis,
)
from omicweave.interpretation.followups.markers import select_markers
from omicweave.parameters.interpretation import FollowupParameters, MarkerParameters
from omicweave.stats.small_groups import summarize_group
from tests.toy import make_toy_cohort

SETTINGS = FollowupParameters(mediation={"pairs": [["dna0", "rna2"]], "resamples": 100})
QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


def run_analysis(analyze, cohort, *features):
    marker_set = select_markers(cohort, None, MarkerParameters(features=list(features)))
    return analyze(FollowupDesign(cohort, False), marker_set, SETTINGS)


def replace_feature(cohort, layer_name, index, column):
    layer = cohort.layers[layer_name]
    values = layer.read()
    values[:, index] = column
    layer = Layer.from_array(values, layer.role, layer.features)
    return replace(cohort, layers=cohort.layers | {layer_name: layer})


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(5, 80))
def test_quartiles_are_weighted_means_of_at_least_five_subjects(n_subjects):
    values = np.sort(np.random.default_rng(n_subjects).normal(size=n_subjects))
    summary = summarize_group(values)
    assert summary["mean"] == pytest.approx(values.mean())
    for name, level in QUARTILES.items():
        if n_subjects < 20:
            assert np.isnan(summary[name])
            continue
        beta = stats.beta((n_subjects + 1) * level, (n_subjects + 1) * (1 - level))
        weights = np.diff(beta.cdf(np.arange(n_subjects + 1) / n_subjects))
        assert summary[name] == pytest.approx(weights @ values)
        assert 1 / (weights @ weights) >= 5


def test_group_with_one_nonzero_value_has_no_summary():
    summary = summarize_group(np.r_[np.zeros(40), 7.3])
    assert summary.pop("n") == 41
    assert np.isnan(list(summary.values())).all()


def test_anova_is_invariant_to_small_class():
    cohort = make_toy_cohort(kind="multiclass", missing=0)
    labels = np.r_[2, cohort.outcome.values[1:] % 2]
    cohort = replace(cohort, outcome=replace(cohort.outcome, values=labels))
    values = cohort.layers["rna"].read()[:, 2].astype(float)
    perturbed = replace_feature(cohort, "rna", 2, np.r_[50, values[1:]])
    expected, actual = (run_analysis(run_anova, c, "rna2").tables for c in (cohort, perturbed))
    for name, table in expected.items():
        pd.testing.assert_frame_equal(actual[name], table)
    p_value = stats.f_oneway(values[labels == 0], values[labels == 1]).pvalue
    assert actual["tests"]["p_value"].item() == pytest.approx(p_value, rel=1e-4)


@pytest.mark.parametrize(("carrier_count", "is_skipped"), [(1, True), (4, True), (5, False)])
def test_variant_requires_five_carriers(carrier_count, is_skipped):
    cohort = replace_feature(make_toy_cohort(missing=0), "dna", 0, np.arange(200) < carrier_count)
    results = [
        run_analysis(run_correlation_tests, cohort, "dna0", "rna2"),
        run_analysis(run_anova, cohort, "dna0"),
        run_mediation_analysis(FollowupDesign(cohort, False), None, SETTINGS, seed=0),
    ]
    assert [isinstance(result, Skipped) for result in results] == [is_skipped] * 3


def scan_outcome(outcome):
    cohort = replace(make_toy_cohort(missing=0), outcome=outcome)
    marker_set = select_markers(cohort, None, MarkerParameters())
    return scan_traits(FollowupDesign(cohort, False), marker_set, SETTINGS.scan)


@pytest.mark.parametrize("kind", ["binary", "continuous", "survival"])
@pytest.mark.parametrize(("case_count", "is_skipped"), [(1, True), (4, True), (5, False)])
def test_scan_requires_five_cases(kind, case_count, is_skipped):
    """With one case, each SNP's effect is a function of that subject's genotype."""
    is_case = 1.0 * (np.arange(200) < case_count)
    outcomes = {
        "binary": Outcome("binary", is_case, ("control", "case")),
        "continuous": Outcome("continuous", 7.3 * is_case),
        "survival": Outcome("survival", np.arange(1.0, 201), events=is_case),
    }
    assert isinstance(scan_outcome(outcomes[kind]), Skipped) == is_skipped


def test_scan_excludes_small_class():
    labels = np.r_[2, 2, np.arange(198) % 2.0]
    (scan,) = scan_outcome(Outcome("multiclass", labels, ("a", "b", "c"))).values()
    assert scan.null_model.subject_indices.tolist() == list(range(2, 200))
    assert scan.null_model.trait.classes == ("a", "b")


@pytest.mark.parametrize(("homozygote_count", "expected_count"), [(0, 3), (1, 2), (4, 2), (5, 4)])
def test_suppressed_cell_cannot_be_recovered_by_subtraction(homozygote_count, expected_count):
    calls = np.repeat([2, 1, 0], [homozygote_count, 19, 181 - homozygote_count])
    cohort = replace_feature(make_toy_cohort(missing=0), "dna", 0, calls)
    smoking = np.arange(200) >= 100
    cohort = replace(cohort, exposures=pd.DataFrame({"smoking": 1.0 * smoking}, cohort.subjects))
    pair = {"layer": ["dna"], "variant": "dna0", "exposure": "smoking", "response": "score"}
    response = ResponseVariate(np.random.default_rng(0).normal(size=200), np.ones((200, 1)), 1)
    cells = compute_interaction_profiles(cohort, pd.DataFrame(pair), {"score": response})
    assert len(cells) == expected_count
