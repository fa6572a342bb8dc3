import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from sklearn.base import clone
from statsmodels.multivariate.cancorr import CanCorr

from omicweave.association.estimators import SMCCA, AdaSMCCA, MACBxDP, RelPMDCCA
from omicweave.association.prediction_losses import standardize_outcome
from omicweave.association.views import compute_canonical_correlations
from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.errors import UserError
from omicweave.core.layer import MISSING_CALL, BedFile, Layer
from omicweave.core.storage.store import load, save
from omicweave.simulate.association import simulate_association
from reference.association_views import iter_adjusted_views
from reference.reweighted_solver import ReweightedSolver
from tests.association.helpers import FIXED_HYPERPARAMETERS, count_recovered_loci
from tests.toy import make_toy_cohort

UNPENALIZED = {"variant_penalty": 0, "block_penalty": 0, "decorrelation": 0, "tolerance": 1e-6}


@pytest.fixture(scope="module")
def simulation():
    blocks = {"blood": 20, "brain": 30}
    return simulate_association(
        700, 600, 3, loci=3, pairs=2, interaction_fraction=0.2, blocks=blocks
    )


@pytest.fixture(scope="module")
def train(simulation):
    return simulation.cohort.take(np.arange(400))


@pytest.fixture(scope="module")
def validation(simulation):
    return simulation.cohort.take(np.arange(400, 700))


@pytest.fixture(scope="module")
def tuned_estimator(train):
    return MACBxDP().fit(train)


def replace_layer_values(cohort, name, values):
    layer = cohort.layers[name]
    features = layer.features if values.shape[1] == layer.n_features else None
    return replace(
        cohort, layers=cohort.layers | {name: Layer.from_array(values, layer.role, features)}
    )


def assert_same_weights(expected, actual, atol):
    for method_name in ("build_weight_table", "build_interaction_table"):
        tables = [getattr(estimator.model_, method_name)() for estimator in (expected, actual)]
        weights = [table.set_index(list(table.columns[:3]))["weight"] for table in tables]
        assert np.abs(weights[0].sub(weights[1], fill_value=0).to_numpy()).max(initial=0) <= atol


@pytest.mark.parametrize("estimator_class", [MACBxDP, RelPMDCCA])
def test_unpenalized_fit_matches_classical_cca(estimator_class):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 500, 5)) + rng.standard_normal((500, 1)) * rng.random((2, 1, 5))
    layers = {"x": Layer.from_array(x, "variant"), "y": Layer.from_array(y, "phenotype")}
    cohort = Cohort(pd.RangeIndex(500), layers)
    estimator, reference = estimator_class(UNPENALIZED).fit(cohort), CanCorr(y, x)
    assert estimator.score(cohort) == pytest.approx(reference.cancorr[0], abs=1e-6)
    model = estimator.model_
    actual = np.r_[model.main_effects["x"][:, 0] / model.genetic_scale, model.loadings["y"]]
    expected = np.r_[reference.x_cancoef[:, 0] * x.std(0), reference.y_cancoef[:, 0] * y.std(0)]
    np.testing.assert_allclose(
        actual * np.sign(actual @ expected), expected * np.sqrt(500), atol=1e-4
    )


def test_unpenalized_smcca_matches_svd():
    cohort = make_toy_cohort(missing=0)
    cohort = replace(cohort, layers={name: cohort.layers[name] for name in ("dna", "rna")})
    x, y = ((v - v.mean(0)) / v.std(0) for v in (layer.read() for layer in cohort.layers.values()))
    x_vectors, _, y_vectors = np.linalg.svd(x.T @ y)
    model = SMCCA(UNPENALIZED | {"max_iter": 2000}).fit(cohort).model_
    for actual, expected in (
        (model.main_effects["dna"][:, 0], x_vectors[:, 0]),
        (model.loadings["rna"], y_vectors[0]),
    ):
        assert abs(actual @ expected) / np.linalg.norm(actual) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("read_options", [{"chunk": 1}, {"chunk": 77}, {"candidates": 8}])
def test_weights_invariant_to_chunking(train, tmp_path, read_options):
    calls = train.layers["dna"].read().astype(np.int8)
    calls[np.random.default_rng(0).random(calls.shape) < 0.03] = MISSING_CALL
    cohort = replace_layer_values(train, "dna", calls)
    parameters = FIXED_HYPERPARAMETERS | {"tolerance": 1e-6}
    in_memory = MACBxDP(parameters).fit(cohort)
    to_bed(tmp_path / "dna.bed", calls)
    on_disk = replace(cohort.layers["dna"], source=BedFile(tmp_path / "dna.bed", calls.shape))
    streamed = MACBxDP(parameters | read_options).fit(
        replace(cohort, layers=cohort.layers | {"dna": on_disk})
    )
    assert_same_weights(in_memory, streamed, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_single_snp_recovered_in_small_cohort(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.binomial(2, 0.3, (275, 60)).astype(float), rng.standard_normal((275, 4))
    y[:, 2] += 1.4 * x[:, 7]
    layers = {"x": Layer.from_array(x, "variant"), "y": Layer.from_array(y, "phenotype")}
    cohort = Cohort(pd.RangeIndex(275), layers, Outcome("continuous", rng.standard_normal(275)))
    assert MACBxDP().fit(cohort.take(np.arange(75))).score(cohort.take(np.arange(75, 275))) > 0.5


def test_causal_effects_recovered(simulation, tuned_estimator):
    assert tuned_estimator.summary_["converged"]
    assert count_recovered_loci(simulation, tuned_estimator.model_) == 3
    expected_terms = {term for _, term in simulation.causal_pairs}
    assert set(tuned_estimator.model_.build_interaction_table()["term"][:2]) == expected_terms


def test_macbxdp_outperforms_baselines(train, validation, tuned_estimator):
    baselines = [
        SMCCA(),
        RelPMDCCA(),
        *(AdaSMCCA(variant=v) for v in ("adaptive", "robust", "uncertainty")),
    ]
    scores = [clone(baseline).fit(train).score(validation) for baseline in baselines]
    assert min(scores) > 0.35
    assert tuned_estimator.score(validation) > max(scores) + 0.05


def test_variates_match_reference_solver(train, validation, tuned_estimator):
    (exposures, views), (test_exposures, test_views) = iter_adjusted_views(train, validation)
    reference = ReweightedSolver(
        views[0], exposures, views[1:], standardize_outcome(train.target), group=0.5, l_q=0.7
    )
    # Initialize from the outcome, because a constant initialization could flip a sign.
    reference.vs = [block.T @ reference.z[:, 0] / 1000 for block in reference.ys]
    reference.run(40)
    expected_main, expected_gxe, expected_phenotype = reference.compute_variates(
        test_views[0], test_exposures, test_views[1:]
    )
    main, _, phenotype = tuned_estimator.model_.compute_variates(validation)
    assert np.abs(compute_canonical_correlations(phenotype, expected_phenotype)).min() > 0.95
    assert np.abs(compute_canonical_correlations(main, expected_main)).min() > 0.9
    expected_ccc = compute_canonical_correlations(expected_main + expected_gxe, expected_phenotype)
    assert tuned_estimator.score(validation) > expected_ccc.mean() - 0.02


def test_weights_invariant_to_layer_order(train):
    penalties = {"blood": 0.8, "brain": 0.05}
    estimator = MACBxDP(
        FIXED_HYPERPARAMETERS | {"block_penalty_of": penalties, "blocks": ["blood", "brain"]}
    ).fit(train)
    reversed_cohort = replace(train, layers=dict(reversed(train.layers.items())))
    swapped = {"block_penalty_of": dict(reversed(penalties.items())), "blocks": ["brain", "blood"]}
    assert_same_weights(
        estimator, MACBxDP(FIXED_HYPERPARAMETERS | swapped).fit(reversed_cohort), atol=0
    )
    assert len(estimator.model_.loadings["blood"]) < 6 < len(estimator.model_.loadings["brain"])


def test_unknown_block_raises(train):
    with pytest.raises(UserError, match=r"macbxdp.blocks: .*'blood', 'brain'.*got 'liver'"):
        MACBxDP({"blocks": ["liver"]}).fit(train)


def test_max_iter_convergence_warning(train, caplog):
    estimator = MACBxDP({"max_iter": 2}).fit(train)
    assert not estimator.summary_["converged"]
    assert estimator.summary_["last_change"] > 1e-4
    assert len(estimator.solution_.objective_values) == 2
    assert "has not converged" in caplog.text


def test_convergence_with_degenerate_columns():
    cohort = make_toy_cohort()
    for name, layer in cohort.layers.items():
        values = layer.read()
        cohort = replace_layer_values(
            cohort, name, np.hstack([values, values[:, :5], 0 * values[:, :1] + 5])
        )
    estimator = MACBxDP().fit(cohort)
    assert estimator.summary_["converged"]
    assert not estimator.summary_["empty"]
    constant = {(name, f"x{layer.n_features - 1}") for name, layer in cohort.layers.items()}
    assert constant.isdisjoint(
        estimator.model_.build_weight_table()[["layer", "feature"]].itertuples(index=False)
    )


def test_empty_fit_flagged(train, validation):
    parameters = FIXED_HYPERPARAMETERS | {"interaction_penalty": 1, "variant_penalty": 1}
    estimator = MACBxDP(parameters).fit(train)
    assert estimator.summary_["empty"]
    assert estimator.model_.build_weight_table().empty
    assert estimator.score(validation) == 0


def test_tuning_skips_empty_fit(train):
    additive = FIXED_HYPERPARAMETERS | {"interaction_penalty": 1}
    noise = np.random.default_rng(0).permutation(train.layers["dna"].read())
    estimator = MACBxDP(additive | {"variant_penalty": [1, 0.5]}).fit(
        replace_layer_values(train, "dna", noise)
    )
    assert estimator.hyperparameters_.variant_penalty == 0.5


def test_incomplete_subjects_improve_score(train, validation):
    values = train.layers["blood"].read()
    values[100:] = np.nan
    cohort = replace_layer_values(train, "blood", values)
    parameters = FIXED_HYPERPARAMETERS | {"variant_penalty": 0.5}
    all_subjects, complete_cases = (
        MACBxDP(parameters).fit(c) for c in (cohort, cohort.take(cohort.complete_mask))
    )
    assert all_subjects.summary_["subjects"] == 400
    assert all_subjects.score(validation) > complete_cases.score(validation)


def test_decorrelation_reweights_subjects(train, validation):
    weighted, unweighted = (
        MACBxDP(FIXED_HYPERPARAMETERS | {"decorrelation": s, "variant_penalty": 0.2}).fit(train)
        for s in (1, 0)
    )
    assert weighted.summary_["converged"]
    assert 200 <= weighted.summary_["effective_subjects"] < 395
    assert weighted.summary_["correlation_after"] < weighted.summary_["correlation_before"]
    assert weighted.score(validation) != unweighted.score(validation)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_prediction_loss_increases_outcome_correlation(kind):
    cohort = make_toy_cohort(600, kind, missing=0.1)
    train, test = cohort.take(np.arange(400)), cohort.take(np.arange(400, 600))

    def compute_outcome_correlation(weight):
        estimator = MACBxDP(FIXED_HYPERPARAMETERS | {"prediction_weight": weight}).fit(train)
        score = estimator.transform(test)["score"]
        return compute_canonical_correlations(
            score.to_numpy()[:, None], standardize_outcome(test.target)[:, None]
        ).item()

    assert compute_outcome_correlation(1) > compute_outcome_correlation(0)


def test_loaded_model_transforms_new_subjects(validation, tuned_estimator, tmp_path):
    save(tuned_estimator.model_, tmp_path / "model")
    model, cohort = load(tmp_path / "model"), validation
    scores = model.transform(cohort)
    pd.testing.assert_frame_equal(scores, tuned_estimator.transform(cohort))
    pd.testing.assert_frame_equal(model.transform(cohort.take(np.arange(1))), scores[:1], atol=1e-5)
    genotype_only = model.transform(replace(cohort, layers={"dna": cohort.layers["dna"]}))
    assert genotype_only["blood_phenotype"].isna().all()
    pd.testing.assert_series_equal(genotype_only["blood_genetic"], scores["blood_genetic"])


def test_saved_model_excludes_subject_data(tuned_estimator, tmp_path):
    save(tuned_estimator.model_, tmp_path / "model")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "model").iterdir())
    assert b"S000" not in stored
    assert not re.search(rb'"shape":\[(\d+,)*400\b', stored)
