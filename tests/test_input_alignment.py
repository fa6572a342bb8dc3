"""Labels, folds and alleles given in another order than the cohort's are aligned or rejected."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    PredefinedSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import omicweave as ow

SUBJECT_COUNT = 90
RNG = np.random.default_rng(0)
IDS = pd.Index([f"P{index:02}" for index in RNG.permutation(SUBJECT_COUNT)])
RNA = pd.DataFrame(RNG.normal(size=(SUBJECT_COUNT, 3)), IDS, list("ABC"))
Y = (RNA["A"] + RNG.normal(size=SUBJECT_COUNT) > 0).astype(int).rename("status")
FOLD_LABELS = pd.Series(np.arange(SUBJECT_COUNT) // 30, IDS)
INDEX_PAIRS = list(PredefinedSplit(FOLD_LABELS).split())
CLASSIFIER = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8))


def make_cohort(labels=Y, rna=RNA, layer_name="rna"):
    return ow.cohort_from_frames(labels.to_frame(), {layer_name: (rna, "gene")}, outcome="status")


COHORT = make_cohort()


def test_is_reindexed_reports_sorted_or_omitted_rows():
    assert COHORT.is_reindexed
    assert COHORT[:10].is_reindexed
    assert not make_cohort(Y.sort_index()).is_reindexed
    assert make_cohort(Y.sort_index(), RNA.drop("P00")).is_reindexed


@pytest.mark.parametrize(
    "folds", [FOLD_LABELS, [(IDS[train], IDS[test]) for train, test in INDEX_PAIRS]]
)
def test_folds_by_subject_id_match_cross_val_predict(folds):
    predictions = ow.compare(COHORT, [CLASSIFIER], folds).predictions.set_index("subject").loc[IDS]
    expected = cross_val_predict(CLASSIFIER, RNA, Y, cv=INDEX_PAIRS, method="predict_proba")
    np.testing.assert_allclose(predictions["predicted"], expected[:, 1], atol=1e-3)


@pytest.mark.parametrize(("test_label", "train_label"), [(0, -1), (0, np.nan), ("test", "train")])
def test_holdout_labels_test_only_the_holdout_set(test_label, train_label):
    folds = pd.Series(np.where(FOLD_LABELS == 0, test_label, train_label), IDS)
    folds[FOLD_LABELS == 1] = 1 if test_label == 0 else train_label
    predictions = ow.compare(COHORT, [CLASSIFIER], folds).predictions
    assert set(predictions["subject"]) == set(IDS[: 60 if test_label == 0 else 30])


@pytest.mark.parametrize("folds", [INDEX_PAIRS, PredefinedSplit(FOLD_LABELS), TimeSeriesSplit(2)])
def test_row_indices_require_the_input_row_order(folds):
    with pytest.raises(ow.UserError, match="row indices are ambiguous"):
        ow.compare(COHORT, [CLASSIFIER], folds)
    assert len(ow.compare(make_cohort(Y.sort_index()), [CLASSIFIER], folds).predictions) >= 60


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y, "not in the order of"),
        (Y.to_frame(), "not in the order of"),
        (Y.to_numpy(), "ambiguous"),
        (Y.reset_index(drop=True), "ambiguous"),
        (Y[:50], "y has 50 rows"),
    ],
)
def test_misaligned_labels_are_rejected(y, message):
    with pytest.raises(ow.UserError, match=message):
        ow.Ridge().fit(COHORT, y)
    with pytest.raises(ow.UserError, match=message):
        ow.Ridge().fit(COHORT).score(COHORT, y)


def test_grid_search_rejects_misaligned_labels():
    with pytest.raises(ValueError, match=r"y\.loc\[cohort\.subjects\]"):
        GridSearchCV(ow.Ridge(), {"alpha": [1]}, scoring="roc_auc", cv=2).fit(COHORT, Y)


def test_aligned_labels_are_accepted():
    y = Y.loc[COHORT.subjects]
    scores = [
        cross_val_score(ow.Ridge(), COHORT, labels, scoring="roc_auc", cv=KFold(2))
        for labels in (y, y.to_numpy(), COHORT.target.values)
    ]
    assert np.ptp(scores, axis=0).max() == 0
    assert np.min(scores) > 0.7
    other_outcome = RNA["B"].loc[COHORT.subjects]
    assert ow.Ridge().fit(COHORT, other_outcome).score(COHORT, other_outcome) > 0.99


def test_swapped_survival_fields_are_rejected():
    y = np.rec.fromarrays([np.exp(RNA["A"]), Y > 0], names=["time", "event"])
    with pytest.raises(ow.UserError, match=r"'time', is not an event indicator"):
        ow.Ridge().fit(RNA, y)


@pytest.mark.parametrize("arguments", [{"layer_name": "mrna"}, {"rna": RNA.add_prefix("X")}])
def test_cohort_without_model_features_is_rejected(arguments):
    with pytest.raises(ow.UserError, match="none of the model's features"):
        ow.Ridge().fit(COHORT).predict(make_cohort(**arguments))


def test_refit_on_matrix_discards_cohort_schema():
    with pytest.raises(ow.UserError, match="no feature schema"):
        ow.predict_subjects(ow.Ridge().fit(COHORT).fit(RNA, Y), COHORT)


def test_new_cohort_with_other_minor_allele_is_recoded(tmp_path):
    dosages = np.random.default_rng(1).binomial(2, 0.4, (SUBJECT_COUNT, 5)).astype(float)
    alleles = {"allele_1": ["A"] * 5, "allele_2": ["G"] * 5, "sid": [f"rs{k}" for k in range(5)]}
    to_bed(tmp_path / "dna.bed", dosages, {"iid": list(IDS), **alleles})
    subjects = pd.DataFrame({"trait": dosages[:, 0] + 0.3 * RNA["B"]}, IDS)
    imaging = RNA.assign(A=dosages[:, 0] + 0.3 * RNA["A"])
    layers = {"dna": (tmp_path / "dna.bed", "variant"), "imaging": (imaging, "phenotype")}
    outcome = {"column": "trait", "kind": "continuous"}
    training = ow.cohort_from_frames(subjects, layers, outcome=outcome)
    carriers = ow.cohort_from_frames(subjects[dosages[:, 0] > 0], layers, outcome=outcome)
    counted = [c.layers["dna"].features.loc["rs0", "counted_allele"] for c in (training, carriers)]
    assert counted == ["A", "G"]

    reference = training[training.subjects.isin(carriers.subjects)]
    ridge, cca = ow.Ridge().fit(training), ow.SMCCA().fit(training)
    np.testing.assert_allclose(ridge.predict(carriers), ridge.predict(reference), atol=1e-5)
    pd.testing.assert_frame_equal(cca.transform(carriers), cca.transform(reference), atol=1e-5)
    assert cca.score(carriers) == pytest.approx(cca.score(reference), abs=1e-5)


@pytest.mark.parametrize("layers", [{}, [RNA]])
def test_layers_must_be_a_non_empty_mapping(layers):
    with pytest.raises(ow.UserError, match="non-empty dict"):
        ow.cohort_from_frames(Y.to_frame(), layers)


def test_scorer_accepts_target_values_of_unsorted_classes():
    cohort = make_cohort(Y.map({0: "control", 1: "case"}))
    ridge = ow.Ridge().fit(cohort)
    expected = roc_auc_score(Y.loc[cohort.subjects], ridge.predict_proba(cohort)[:, 1])
    assert get_scorer("roc_auc")(ridge, cohort, cohort.target.values) == expected > 0.7
