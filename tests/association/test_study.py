from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest

from omicweave.association.downstream_prediction import extract_top_features
from omicweave.association.study import study_associations
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.core.storage.store import save
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.preprocessing.ingestion.folds import make_folds
from omicweave.simulate.association import simulate_association
from tests.association.helpers import FIXED_HYPERPARAMETERS
from tests.toy import make_toy_cohort

FAST_PARAMETERS = MACBxDPParameters(**FIXED_HYPERPARAMETERS, baselines=["smcca"], ablations=[])


def run_study(cohort, parameters=FAST_PARAMETERS):
    return study_associations(cohort, make_folds(cohort, 2, 1, 0), parameters)


@pytest.fixture(scope="module")
def cohort():
    blocks = {"blood": 15, "brain": 20}
    cohort = simulate_association(
        400, 200, 2, loci=2, pairs=1, interaction_fraction=0.2, blocks=blocks
    ).cohort
    severity = pd.Categorical(pd.qcut(cohort.target.values, 3, ["none", "mild", "severe"]))
    return replace(
        cohort, scores=cohort.scores.assign(memory=-cohort.target.values, severity=severity)
    )


@pytest.fixture(scope="module")
def results(cohort):
    return run_study(
        cohort, MACBxDPParameters(**FIXED_HYPERPARAMETERS | {"variant_penalty": [0.6, 0.4]})
    )


def test_association_table_covers_all_fits(results):
    table = results.associations
    assert len(table) == 10 * 2 * 2
    ccc = table.groupby("method")["ccc"].mean()
    assert ccc["macbxdp"] > ccc["macbxdp_no_interaction"] > ccc["macbxdp_no_sparsity"]
    assert np.corrcoef(table["ccc"], table["rmse"])[0, 1] < -0.3
    assert (table["subjects"] == 200).all()
    assert results.study.fit_summaries.query("method != 'macbxdp_no_sparsity'")["converged"].all()


def test_weight_table_annotations(results):
    weights = results.weights
    variants = weights[weights["layer"] == "dna"]
    assert weights["method"].nunique() == 6
    assert (weights["weight"] != 0).all()
    assert (variants["counted_allele"] == "A").all()
    assert variants["locus"].nunique() < variants["feature"].nunique()
    assert results.study.selected_features.groupby("method")["fold"].nunique().eq(2).all()


def test_downstream_prediction_metrics(results, cohort):
    assert extract_top_features(results.model, cohort, 10).shape == (400, 10)
    metrics = results.study.downstream_metrics.query("method == 'macbxdp'")
    means = metrics.groupby(["target", "metric"])["value"].mean()
    assert means["memory", "correlation"] == pytest.approx(means["outcome", "correlation"])
    assert means["memory", "correlation"] > 0.4
    assert means["severity", "accuracy"] > 0.4


def test_profiles_suppress_small_cells(results):
    assert results.study.interaction_profiles["n"].min() >= 5


def test_saved_study_excludes_subject_ids(results, tmp_path):
    save(results.study, tmp_path / "study")
    assert not any(b"S000" in path.read_bytes() for path in (tmp_path / "study").iterdir())


def test_selection_invariant_to_test_subjects(cohort):
    folds = make_folds(cohort, 2, 1, 0)[:1]
    layers = {}
    for name, layer in cohort.layers.items():
        values = layer.read()
        values[folds[0].test] = 2 - values[folds[0].test[::-1]]
        layers[name] = Layer.from_array(values, layer.role, layer.features)
    parameters = FAST_PARAMETERS.model_copy(update={"variant_penalty": (0.6, 0.3)})
    expected = study_associations(cohort, folds, parameters).study
    actual = study_associations(replace(cohort, layers=layers), folds, parameters).study
    pd.testing.assert_frame_equal(expected.selected_features, actual.selected_features, atol=1e-5)


def test_parallel_matches_serial(cohort):
    serial = run_study(cohort)
    with joblib.parallel_config("threading", n_jobs=2):
        parallel = run_study(cohort)
    for expected, actual in zip(serial[:3], parallel[:3], strict=True):
        pd.testing.assert_frame_equal(expected, actual)


def test_missingness_pattern_counts():
    cohort = make_toy_cohort(95, missing=0)
    rna = replace(cohort.layers["rna"], rows=np.where(np.arange(95) < 35, np.arange(95), -1))
    study = run_study(replace(cohort, layers={"dna": cohort.layers["dna"], "rna": rna})).study
    assert study.n_subjects_used == 35
    assert study.missingness_patterns.to_numpy().tolist() == [
        ["dna", 60, False],
        ["dna+rna", 35, True],
    ]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "survival", None])
def test_mutation_layer_without_exposures(kind):
    cohort = make_toy_cohort(kind=kind or "binary")
    mutated = np.random.default_rng(0).random((200, 30)) < 0.1
    mutated[:, 0] = np.arange(200) == 7  # constant in the fold that holds out its only carrier
    layers = {
        "genes": Layer.from_array(mutated.astype(np.int8), "variant"),
        "rna": cohort.layers["rna"],
    }
    results = run_study(replace(cohort, layers=layers, outcome=kind and cohort.outcome))
    assert np.isfinite(results.associations[["ccc", "rmse"]].to_numpy()).all()
    assert results.gxe.empty
    assert list(results.gxe)[:5] == ["variant", "exposure", "weight", "q_value", "selected"]
    assert results.study.downstream_metrics.empty == (kind in ("survival", None))


@pytest.mark.parametrize(
    ("layers", "n", "reason"),
    [
        (["rna", "protein"], 60, "1 variant layer"),
        (["dna"], 60, "1 phenotype block"),
        (["dna", "rna"], 20, "at least 15 training subjects"),
    ],
)
def test_insufficient_data_skips_study(layers, n, reason):
    cohort = make_toy_cohort(n, "continuous", missing=0)
    result = run_study(replace(cohort, layers={name: cohort.layers[name] for name in layers}))
    assert isinstance(result, Skipped)
    assert reason in result.reason


def test_folds_without_genotyped_test_subjects(cohort):
    folds, dna = make_folds(cohort, 4, 1, 0), cohort.layers["dna"]
    rows = dna.rows.copy()
    rows[folds[0].test] = -1
    cohort = replace(cohort, layers=cohort.layers | {"dna": replace(dna, rows=rows)})
    assert (
        "no test set has 5 subjects"
        in study_associations(cohort, folds[:1], FAST_PARAMETERS).reason
    )
    assert set(study_associations(cohort, folds[:2], FAST_PARAMETERS).associations["fold"]) == {1}


def iter_degenerate_cohorts():
    rng, base = np.random.default_rng(0), make_toy_cohort(90, "survival", missing=0.1)
    age, dna, rna = rng.normal(60, 9, 90), base.layers["dna"], base.layers["rna"]
    exposures = pd.DataFrame(
        {
            "age": age,
            "months": 12 * age,
            "constant": 1.0,
            "all_missing": np.nan,
            "one_exposed": np.eye(90)[0],
            "mostly_missing": np.where(rng.random(90) < 0.7, np.nan, rng.random(90)),
            "site": pd.Categorical(["rare", *rng.choice(["a", "b"], 89)]),
        },
        base.subjects,
    )
    base = replace(base, exposures=exposures, covariates=exposures[["age"]])
    mutated = Layer.from_array((rng.random((90, 8)) < 0.1).astype(np.int8), "variant")
    mutated = replace(mutated, rows=np.where(np.arange(90) % 2, mutated.rows, -1))
    rarely_observed = replace(rna, rows=np.where(np.arange(90) < 4, rna.rows, -1))
    constant = Layer.from_array(np.ones((90, 3), np.int8), "variant")
    yield replace(
        base, layers=base.layers | {"mutated": mutated, "rarely_observed": rarely_observed}
    )
    yield replace(
        base, layers={"dna": dna.select_features(np.s_[:1]), "rna": rna.select_features(np.s_[:1])}
    )
    yield replace(base, layers={"dna": constant, "rna": rna})
    yield replace(base, groups=np.arange(90) % 8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("degenerate_cohort", list(iter_degenerate_cohorts()))
def test_degenerate_cohorts_yield_finite_tables(degenerate_cohort):
    overrides = FIXED_HYPERPARAMETERS | {
        "decorrelation": [0, 1],
        "baselines": ["smcca", "adasmcca_robust"],
    }
    results = run_study(
        degenerate_cohort, MACBxDPParameters(**overrides, ablations=["no_sparsity"], max_iter=20)
    )
    for table in results[:3]:
        assert np.isfinite(table.select_dtypes("number").to_numpy(float)).all()
    assert len(results.gxe)
    assert not results.gxe["selected"].any()
