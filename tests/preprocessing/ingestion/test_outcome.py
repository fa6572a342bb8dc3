import numpy as np
import pytest

from omicweave.core.errors import UserError
from omicweave.preprocessing.ingestion.folds import make_folds
from tests.preprocessing.ingestion.helpers import (
    OUTCOME_PARAMETERS,
    ingest_tables,
    make_clinical_table,
)
from tests.toy import make_toy_cohort


def ingest_columns(tmp_path, study=None, fold_options=None, **columns):
    table = make_clinical_table().assign(
        **{name: np.resize(cells, 40) for name, cells in columns.items()}
    )
    return ingest_tables(tmp_path, subjects=table, study=study, **fold_options or {})


@pytest.mark.parametrize(
    ("cells", "keys", "classes", "values"),
    [
        (["G1", "g3 ", "G2", "GX"], {"positive": ["G3", "G4"], "negative": ["g1", "G2"]},
         ("G1/G2", "g3"), [0, 1, 0, np.nan]),
        (["Yes", "No", "yes", "NA"], {"positive": True}, ("No", "yes"), [1, 0, 1, np.nan]),
        (["1.0", "0", "1", "-9"], {"positive": 1}, ("0", "1.0"), [1, 0, 1, np.nan]),
        (["AD", "control"], {}, ("control", "AD"), [1, 0, 1, 0]),
        ([2, 1], {}, ("1", "2"), [1, 0, 1, 0]),
        (["CN", "AD", "MCI"], {}, ("AD", "CN", "MCI"), [1, 0, 2, 1]),
        (["CN", "AD", "EMCI", "LMCI"],
         {"classes": {"CN": "CN", "MCI": ["EMCI", "LMCI"], "AD": "AD"}},
         ("CN", "MCI", "AD"), [0, 2, 1, 1]),
        ([">30", "2.5", "NA", "-1.5"], {"kind": "continuous"}, (), [30, 2.5, np.nan, -1.5]),
    ],
)  # fmt: skip
def test_outcome_encoding(tmp_path, cells, keys, classes, values):
    outcome = ingest_columns(tmp_path, {"outcome": {"column": "y"} | keys}, y=cells)[0].outcome
    assert outcome.classes == classes
    np.testing.assert_array_equal(outcome.values[:4], values)


@pytest.mark.parametrize(
    "keys",
    [{"time": "days", "event": "end"}, {"column": "days", "event": "end", "kind": "survival"},
     {"column": "end", "time": "days", "positive": "dead"}],
)  # fmt: skip
def test_survival_outcome_encoding(tmp_path, keys):
    columns = {"days": [10, 0, -7, 30, 40], "end": ["Dead", "Alive", "Dead", "NA", "Alive"]}
    outcome = ingest_columns(tmp_path, {"outcome": keys}, **columns)[0].outcome
    np.testing.assert_array_equal(outcome.values[:5], [10, 0, np.nan, np.nan, 40])
    assert list(outcome.events[:5]) == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        ([1, 2], {"time": "age"}, "cannot identify the event labels"),
        ([0, 1, 2], {}, "classes or measurements"),
        (["a", "b", "c"], {"kind": "binary"}, "expected 2 labels"),
        (["a", "b"], {"positive": "z"}, "no subject has 'z'"),
        (["a", "b"], {"positive": ["a", "b"], "negative": "b"}, "listed in two classes"),
        (
            ["case", "cases", "control"],
            OUTCOME_PARAMETERS | {"positive": ["case", "casse"]},
            "misspelt",
        ),
    ],
)
def test_ambiguous_outcome_raises(tmp_path, cells, keys, message):
    with pytest.raises(UserError, match=message):
        ingest_columns(tmp_path, {"outcome": keys | {"column": "y"}}, y=cells)


def test_rare_class_limits_fold_count(tmp_path):
    status = ["case"] * 4 + ["control"] * 36
    with pytest.raises(
        UserError, match=r"'control' 36, 'case' 4\. With 3 inner .* at most 4 folds"
    ):
        ingest_columns(tmp_path, status=status)
    cohort, splits, _ = ingest_columns(tmp_path, fold_options={"folds": 4}, status=status)
    assert [cohort.outcome.values[split.test].sum() for split in splits] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "keys",
    [OUTCOME_PARAMETERS, {"positive": "case"}, {"kind": "binary"}, {"kind": "multiclass"}, {}],
)
def test_misspelled_label_raises(tmp_path, keys):
    status = ["csae"] + ["case"] * 19 + ["control"] * 20
    with pytest.raises(UserError, match=r"(?=.*'case' 19)(?=.*'control' 20)(?=.*'csae' 1).*folds"):
        ingest_columns(tmp_path, {"outcome": {"column": "status"} | keys}, status=status)


def test_grouped_splits_with_unlabelled_subjects(tmp_path):
    columns = {"family": [*np.repeat(range(18), 2), *["NA"] * 4], "status": ["case", "control", ""]}
    cohort, splits, _ = ingest_columns(tmp_path, {"group": "family"}, {"repeats": 2}, **columns)
    assert len(set(cohort.groups)) == 22
    for split in splits:
        outside_test_groups = ~np.isin(cohort.groups, cohort.groups[split.test])
        assert list(split.train) == list(np.flatnonzero(outside_test_groups))
    for repeat in (splits[:5], splits[5:]):
        tested = sorted(np.concatenate([split.test for split in repeat]))
        assert tested == list(np.flatnonzero(cohort.outcome.labelled_mask))
    with pytest.raises(UserError, match="'case' 20 in 2 groups"):
        ingest_columns(tmp_path, {"group": "family"}, family=[1, 2, 3, 4])


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_seeded_stratified_folds(kind):
    cohort = make_toy_cohort(kind=kind)
    folds = [[list(split.test) for split in make_folds(cohort, seed=seed)] for seed in (0, 0, 1)]
    assert folds[0] == folds[1] != folds[2]
    counts = [np.bincount(cohort.outcome.compute_strata()[test]) for test in folds[0]]
    assert np.ptp(counts, axis=0).max() <= 2


def test_predefined_folds(tmp_path):
    fold_options = {"fold_column": "fold"}
    splits = ingest_columns(tmp_path, None, fold_options, fold=["f10", "f2", "f1"])[1]
    assert [list(split.test) for split in splits] == [list(range(k, 40, 3)) for k in (2, 1, 0)]
    (split,) = ingest_columns(
        tmp_path, None, fold_options, fold=["Train"] * 29 + [""] + ["test"] * 10
    )[1]
    assert (list(split.train), list(split.test)) == (list(range(29)), list(range(30, 40)))


@pytest.mark.parametrize(
    ("study", "fold", "message"),
    [
        (None, ["train", "test", "tset"], "only `train` and `test`"),
        (None, [1, 2], "training has 'control' 20, 'case' 0"),
        ({"group": "sex"}, [1, 2, 3], "keep each group in one fold"),
    ],
)
def test_invalid_predefined_folds_raise(tmp_path, study, fold, message):
    with pytest.raises(UserError, match=message):
        ingest_columns(tmp_path, study, {"fold_column": "fold"}, fold=fold)
