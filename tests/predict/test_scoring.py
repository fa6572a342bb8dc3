from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.alleles import ALLELE_COLUMNS, BASE_COMPLEMENTS
from omicweave.core.errors import UserError
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.predict import predict_subjects, score_associations
from omicweave.preprocessing.alignment import cohort_alignment
from tests.predict.helpers import assert_same_scores, fit_fast_weave, replace_layer
from tests.toy import make_toy_cohort


@pytest.fixture(scope="module")
def reference(model, new_cohort):
    return predict_subjects(model, new_cohort)


def swap_alleles(cohort, snps):
    layer = cohort.layers["dna"]
    values, features = layer.read(), layer.features.copy()
    values[:, snps] = 2 - values[:, snps]
    features.loc[features.index[snps], ALLELE_COLUMNS] = features[ALLELE_COLUMNS[::-1]].to_numpy()[
        snps
    ]
    return replace_layer(cohort, "dna", values, features)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_predict_subjects_matches_model(kind):
    model, cohort = fit_fast_weave(make_toy_cohort(120, kind)), make_toy_cohort(30, kind, seed=1)
    table, expected = predict_subjects(model, cohort).subjects, model.predict_outcome(cohort)
    assert table["layers_used"].tolist() == cohort.patterns.tolist()
    assert table["features_matched"].tolist() == (cohort.observed_mask @ [30, 10, 20]).tolist()
    if kind == "multiclass":
        np.testing.assert_allclose(table.filter(like="probability_"), expected, rtol=1e-5)
        assert table["predicted"].tolist() == [cohort.target.classes[k] for k in expected.argmax(1)]
    else:
        np.testing.assert_allclose(table["predicted"], expected[:, 0], rtol=1e-5, atol=1e-6)


def test_scores_are_independent_of_batch(model, new_cohort, reference, monkeypatch):
    for index in range(0, len(new_cohort), 8):
        single = predict_subjects(model, new_cohort.take(np.array([index]))).subjects
        expected = reference.subjects.iloc[[index]].reset_index(drop=True)
        pd.testing.assert_frame_equal(single, expected, atol=2e-6)
    monkeypatch.setattr(cohort_alignment, "CELLS_PER_BATCH", 1)
    monkeypatch.setattr(cohort_alignment, "MIN_BATCH_SIZE", 16)
    pd.testing.assert_frame_equal(predict_subjects(model, new_cohort).subjects, reference.subjects)


def test_scores_are_invariant_to_allele_swaps(model, association_model, new_cohort, reference):
    swap_mask = np.random.default_rng(0).random(new_cohort.layers["dna"].n_features) < 0.5
    swapped = swap_alleles(new_cohort, swap_mask)
    assert_same_scores(predict_subjects(model, swapped), reference)
    pd.testing.assert_frame_equal(
        score_associations(association_model, swapped),
        score_associations(association_model, new_cohort),
    )
    mislabelled = replace_layer(new_cohort, "dna", swapped.layers["dna"].read())
    predicted = predict_subjects(model, mislabelled).subjects["predicted"]
    assert (predicted - reference.subjects["predicted"]).abs().max() > 0.01


def test_strand_flips_are_matched_unless_ambiguous(model, new_cohort, reference, caplog):
    features = new_cohort.layers["dna"].features.copy()
    ambiguous = features["counted_allele"].map(BASE_COMPLEMENTS) == features["other_allele"]
    features.loc[~ambiguous, ALLELE_COLUMNS] = features[ALLELE_COLUMNS].map(BASE_COMPLEMENTS.get)
    flipped = replace_layer(new_cohort, "dna", features=features)
    result = predict_subjects(model, flipped)
    assert_same_scores(result, reference)
    status = result.features.query("layer == 'dna'").set_index("feature")["status"]
    expected = ambiguous[status.index].map({True: "strand ambiguous", False: "strand flipped"})
    assert status.tolist() == expected.tolist()
    assert "on the other strand" in caplog.text and "A/T or C/G" in caplog.text
    dropped = predict_subjects(
        model, flipped, PredictionParameters(ambiguous_variants="drop")
    ).features
    assert dropped["used"].tolist() == (dropped["status"] != "strand ambiguous").tolist()


def test_renamed_features_match_by_position_or_symbol(model, new_cohort, reference):
    renamed = new_cohort
    for name in ("dna", "rna"):
        features = new_cohort.layers[name].features.add_prefix("id_", axis=0)
        renamed = replace_layer(renamed, name, features=features)
    assert_same_scores(predict_subjects(model, renamed), reference)


def test_main_features_are_largest_contributions(model, new_cohort, reference):
    top = reference.contributions
    assert top.groupby("subject").size().eq(5).all()
    assert (
        top.groupby("subject")["contribution"]
        .apply(lambda c: c.abs().is_monotonic_decreasing)
        .all()
    )
    subject, _, name, feature, contribution = top.query("layer == 'protein'").iloc[0]
    row = new_cohort.subjects.get_loc(subject)
    assert f"{name}:{feature} ({contribution:+.2g})" in reference.subjects["main_features"][row]
    values = new_cohort.layers[name].read()
    values[row, new_cohort.layers[name].features.index.get_loc(feature)] = np.nan
    imputed = predict_subjects(model, replace_layer(new_cohort, name, values)).subjects["predicted"]
    assert np.sign(reference.subjects["predicted"][row] - imputed[row]) == np.sign(contribution)


def test_low_coverage_layer_is_masked_per_subject(model, new_cohort, caplog):
    row = np.flatnonzero(new_cohort.complete_mask)[0]
    values = new_cohort.layers["rna"].read()
    values[row, 5:] = np.nan
    table = predict_subjects(model, replace_layer(new_cohort, "rna", values)).subjects
    assert table["layers_used"][row] == "dna+protein"
    assert "1 subjects have too few values" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x, None),
        (lambda x: 2**x, "'rna' is far from the training data's scale"),
        (lambda x: x - np.nanmean(x, axis=0), "'rna' is far from the training data's scale"),
        (lambda x: 3 * x - 2 * np.nanmean(x, axis=0), "its features vary"),
        (lambda x: x * np.r_[1000, np.ones(x.shape[1] - 1)], "1 features ('GENE"),
    ],
)
def test_scale_drift_is_logged(model, new_cohort, caplog, change, message):
    predict_subjects(
        model, replace_layer(new_cohort, "rna", change(new_cohort.layers["rna"].read()))
    )
    assert message in caplog.text if message else "scale" not in caplog.text


def test_missing_or_rescaled_covariates_are_logged(model, new_cohort, caplog):
    covariates = new_cohort.covariates[["age"]] * 365
    predict_subjects(model, replace(new_cohort, covariates=covariates))
    assert "covariates 'sex' are not in `new_subjects`" in caplog.text
    assert "'age' is far from the training data's scale" in caplog.text


def test_dataframe_as_cohort_raises(model, association_model):
    for function, fitted_model in (
        (predict_subjects, model),
        (score_associations, association_model),
    ):
        message = rf"^{function.__name__}: expected a Cohort as `cohort`, got DataFrame;.*\Z"
        with pytest.raises(UserError, match=message):
            function(fitted_model, pd.DataFrame({"age": [61]}))


def test_layer_role_mismatch_raises(model, new_cohort):
    layers = {"rna": replace(new_cohort.layers["rna"], role="protein")}
    with pytest.raises(UserError, match="its training role is gene"):
        predict_subjects(model, replace(new_cohort, layers=layers))
