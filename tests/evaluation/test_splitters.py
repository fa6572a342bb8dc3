from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeavePOut,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedKFold,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from omicweave import build_prior, cohort_from_frames, compare
from omicweave.core.errors import UserError
from omicweave.evaluation.splitters import make_custom_splits
from omicweave.preprocessing.ingestion.folds import make_folds
from tests.evaluation.helpers import CovariancePredictor, make_single_layer_cohort
from tests.toy import make_toy_cohort

pytestmark = pytest.mark.filterwarnings("error:The groups parameter")

SUBJECT_COUNT = 120
INDICES = np.arange(SUBJECT_COUNT)
GROUPS = INDICES % 6
X = np.random.default_rng(0).standard_normal((SUBJECT_COUNT, 5))
Y = (X[:, 0] + np.random.default_rng(1).standard_normal(SUBJECT_COUNT) > 0).astype(int)
COHORT = make_single_layer_cohort(X, Y)
CLASSIFIER = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8))


@pytest.mark.parametrize(
    ("folds", "groups"),
    [
        (KFold(4, shuffle=True, random_state=0), None),
        (StratifiedKFold(3), None),
        (GroupKFold(3), GROUPS),
        (LeaveOneGroupOut(), GROUPS),
        (PredefinedSplit(INDICES // 40), None),
        (list(KFold(3).split(X)), None),
    ],
)
def test_predictions_match_cross_val_predict(folds, groups):
    cohort = COHORT if groups is None else replace(COHORT, groups=groups)
    predictions = compare(cohort, [CLASSIFIER], folds).predictions.sort_values("subject")
    expected = model_selection.cross_val_predict(
        CLASSIFIER, X, Y, groups=groups, cv=folds, method="predict_proba"
    )
    np.testing.assert_allclose(predictions["predicted"], expected[:, 1], atol=1e-3)


@pytest.mark.parametrize(
    ("folds", "expected_repeats"),
    [
        (RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0), [0, 0, 0, 1, 1, 1]),
        (ShuffleSplit(3, test_size=0.3, random_state=0), [0, 1, 2]),
        (PredefinedSplit(np.where(INDICES < 40, 0, -1)), [0]),
    ],
)
def test_fold_scores_match_cross_val_score(folds, expected_repeats):
    results = compare(COHORT, [CLASSIFIER], folds)
    scores = results.evaluation.folds.query("metric == 'auc' and subjects == 'all'")
    expected = model_selection.cross_val_score(CLASSIFIER, X, Y, cv=folds, scoring="roc_auc")
    np.testing.assert_allclose(scores["value"], expected, atol=1e-6)
    assert scores["repeat"].tolist() == expected_repeats


@pytest.mark.parametrize("kind", ["multiclass", "continuous", "survival"])
def test_index_pairs_reproduce_builtin_folds(kind):
    cohort, predictors = make_toy_cohort(90, kind), [CovariancePredictor()]
    pairs = ((split.train, split.test) for split in make_folds(cohort, 3, 2))
    expected = compare(cohort, predictors, folds=3, repeats=2).metrics
    pd.testing.assert_frame_equal(compare(cohort, predictors, pairs).metrics, expected)


def test_unlabelled_subjects_are_not_tested():
    outcome = replace(COHORT.outcome, values=np.where(INDICES < 30, np.nan, Y))
    splits = make_custom_splits(replace(COHORT, outcome=outcome), KFold(4))
    np.testing.assert_array_equal(np.concatenate([split.test for split in splits]), INDICES[30:])
    assert [split.fold for split in splits] == [0, 1, 2]


def test_preprocessing_is_fitted_per_fold(tmp_path):
    rng, ids = np.random.default_rng(0), [f"S{index:03}" for index in INDICES]
    dna = pd.DataFrame(rng.binomial(2, 0.4, (SUBJECT_COUNT, 20)), ids).add_prefix("rs")
    dna.iloc[40:, 0] = 0  # polymorphic only in the first test set
    rna = pd.DataFrame(X, ids, list("ABCDE"))
    rna.iloc[40:, 0] = np.nan  # observed only in the first test set
    to_bed(tmp_path / "dna.bed", dna.to_numpy(float, copy=True), {"iid": ids, "sid": list(dna)})
    layers = {"dna": (tmp_path / "dna.bed", "variant"), "rna": (rna, "gene")}
    subjects = pd.DataFrame({"status": Y}, ids)
    cohort = cohort_from_frames(
        subjects, layers, outcome="status", ingestion={"principal_components": 2}
    )
    splits = make_custom_splits(cohort, KFold(3))
    fold_cohorts = [split.apply_to_cohort(cohort) for split in splits]
    assert ["rs0" in fold.layers["dna"].features.index for fold in fold_cohorts] == [0, 1, 1]
    for split in splits:
        np.testing.assert_allclose(
            split.principal_components.iloc[split.train].mean(), 0, atol=1e-4
        )

    has_gene = []

    class PriorRecorder(CovariancePredictor):
        def __init__(self, prior=None):
            self.prior, self.gain = prior, 1

        def _fit(self, cohort):
            has_gene.append("A" in set(self.prior.nodes["feature"]))
            super()._fit(cohort)

    prior = build_prior(cohort, pd.DataFrame([("A", "B"), ("B", "C"), ("D", "E")]))
    compare(cohort, [PriorRecorder(prior)], KFold(3))
    assert has_gene == [False, True, True]


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ([(INDICES[:80], INDICES[79:])], "split 0, the subjects 'S0079' occur more than once"),
        ([(INDICES[:80], [*INDICES[80:], -1])], "'S0119' occur more than once"),
        ([*KFold(3).split(X)] * 2, "split 3, the test set is that of an earlier split"),
        ([(INDICES[Y == 0], INDICES[Y == 1])], "split 0, training has .*'case' 0"),
        ([(INDICES[20:], INDICES[:20][Y[:20] == 0])], "with different outcomes"),
        (LeavePOut(2), "repeat 0 tests 2 labelled subjects"),
        ([], "repeat 0 tests 0 labelled subjects"),
        ([(INDICES[:80], INDICES[80:] + 1)], "index 120 is out of bounds"),
        ([(INDICES[:80], ["S0100", "S9"])], "'S9' are not in `cohort.subjects`"),
        ([(INDICES[:80], [0.5])], "Pass an int, a splitter or"),
        (pd.Series(INDICES % 2), "'S0000'.* are missing from the index"),
        (pd.Series(0, COHORT.subjects.repeat(2)), "or repeated in it"),
        (PredefinedSplit(INDICES[:100] % 2), "test_fold has 100 entries"),
        (KFold(500), "n_splits=500"),
        ("loo", "Pass an int, a splitter or"),
    ],
)
def test_invalid_folds_are_rejected(folds, message):
    with pytest.raises(UserError, match=message) as error:
        make_custom_splits(COHORT, folds)
    assert "\n" not in str(error.value)


def test_group_on_both_sides_is_rejected():
    with pytest.raises(UserError, match=r"share a group with training.*StratifiedGroupKFold"):
        compare(replace(COHORT, groups=GROUPS), [CLASSIFIER], StratifiedKFold())
