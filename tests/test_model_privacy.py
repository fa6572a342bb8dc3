"""Reconstruction attempts on saved model directories.

Each attempt reads only what `load_model` returns, and is scored against the subject's true values.
With `MIN_SUBJECTS` patched to 1 it must succeed, which shows that the attempt is valid.
"""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.naive_bayes import GaussianNB

import omicweave as ow
from omicweave.association.design import AssociationDesign
from omicweave.association.gxe import compute_interaction_profiles
from omicweave.association.gxe_score_statistics import ResponseVariate
from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped, Storable
from omicweave.core.storage import store
from omicweave.interpretation.followups.association_scan import (
    TraitScan,
    run_calibrated_scan,
    summarize_scans,
)
from omicweave.models.neural.transfuse import pretrain_modules
from omicweave.models.trees.ensemble import TREE_LEAF, TreeEnsemble
from omicweave.parameters.interpretation import FollowupParameters
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.models import WeaveNetworkParameters, WeaveParameters
from omicweave.parameters.project import ComputeParameters
from omicweave.pipelines.finetuning.nodes import fit_weave
from omicweave.pipelines.macbxdp.nodes import fit_macbxdp
from omicweave.preprocessing.ingestion.principal_components import (
    compute_principal_components,
    fit_pca_loadings,
)
from omicweave.preprocessing.robust_scaling import TANH_SCALE, TanhScaler
from tests.models.helpers import make_fast_networks
from tests.stats.helpers import make_snp_layer, make_trait_and_null_model

SUBJECT_COUNT, FEATURE_COUNT = 120, 30
TARGET = 0
"""The index of the subject to reconstruct."""
MODEL_NAMES = ["model", "macbxdp_model"]
MACBXDP_PARAMETERS = {
    "variant_penalty": 0,
    "interaction_penalty": 1,
    "block_penalty": 0,
    "max_iter": 10,
    "prediction_weight": 0,
    "decorrelation": 0,
}


@pytest.fixture(params=[True, False], ids=["protected", "control"])
def protected(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr("omicweave.stats.disclosure.MIN_SUBJECTS", 1)
    return request.param


@pytest.fixture
def publish_model(tmp_path):
    def fit_save_and_load(cohort, model_name="model", network=None):
        if model_name == "model":
            model = ow.Weave(parameters=WeaveParameters(inner_folds=3, network=network)).fit(cohort)
        else:
            model = ow.MACBxDP(MACBXDP_PARAMETERS).fit(cohort).model_
        ow.save(model, tmp_path / model_name)
        return ow.load_model(tmp_path / model_name)

    return fit_save_and_load


@cache
def simulate_values():
    rng = np.random.default_rng(0)
    dna = rng.binomial(2, 0.4, (SUBJECT_COUNT, FEATURE_COUNT)).astype(np.float32)
    rna = 0.7 * dna + rng.standard_normal(dna.shape)
    labels = rna[:, :3].sum(axis=1) + rng.standard_normal(SUBJECT_COUNT) > 1.7
    return dna, rna.astype(np.float32), labels.astype(float)


def make_cohort(covariates=(), exposures=(), **layer_values):
    dna, rna, labels = simulate_values()
    subjects = pd.Index([f"S{index}" for index in range(SUBJECT_COUNT)])
    layers = {
        name: Layer.from_array(values, "variant" if name == "dna" else "gene")
        for name, values in ({"dna": dna, "rna": rna} | layer_values).items()
    }
    tables = (pd.DataFrame(dict(columns), subjects) for columns in (covariates, exposures))
    return Cohort(subjects, layers, Outcome("binary", labels, ("control", "case")), *tables)


def fit_pipeline_model(cohort, model_name, prior=None):
    if model_name == "macbxdp_model":
        parameters = MACBxDPParameters(**MACBXDP_PARAMETERS, baselines=[])
        return fit_macbxdp(cohort, [], parameters, ComputeParameters(), 0)[1]
    parameters = WeaveParameters(inner_folds=3, network=None)
    prior = prior or Skipped("No prior.")
    return fit_weave(cohort, [], prior, parameters, None, 0, ComputeParameters())[1]


def get_scalers(model):
    return model.scalers if hasattr(model, "scalers") else model.scaler_.layer_scalers


def get_true_values(cohort, layer_name, features, subject=TARGET):
    layer = cohort.layers[layer_name]
    return layer.read(layer.features.index.get_indexer(features))[subject]


def iter_objects(value, expected_type):
    if isinstance(value, expected_type):
        yield value
    if isinstance(value, Storable):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_objects(item, expected_type)


def compute_recovered_fraction(model, cohort, layer_name):
    """Return the fraction of the target's values that the covariate model predicts within 0.1."""
    schema, scaler = model.schema_, get_scalers(model)[layer_name]
    terms = [schema.covariate_encoder.transform(cohort.covariates)]
    if hasattr(model, "scalers"):
        terms.append(schema.exposure_encoder.transform(cohort.exposures))
    estimates = scaler.mean + np.hstack(terms)[TARGET] @ scaler.covariate_coefficients
    assert len(estimates) >= 15
    return np.mean(np.abs(estimates - get_true_values(cohort, layer_name, scaler.features)) < 0.1)


def replace_target(values, target_value):
    return np.array([target_value, *values[1:]])


SITES = np.resize(["b", "c"], SUBJECT_COUNT)
AGES = np.random.default_rng(1).normal(60, 8, SUBJECT_COUNT)
ISOLATING_COVARIATES = {
    "rare_level": {"site": replace_target(SITES, "rare clinic"), "age": AGES},
    "rare_reference_level": {"site": replace_target(SITES, "a rare clinic")},
    "rare_binary_number": {"pregnant": replace_target(np.zeros(SUBJECT_COUNT), 1)},
    "outlying_number": {"age": replace_target(AGES, 99_999)},
    "level_combination": {"site": SITES, "batch": replace_target(SITES, "c")},
    "number_combination": {"age": AGES, "age_at_scan": replace_target(AGES, AGES[TARGET] + 5)},
}


@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("case", ISOLATING_COVARIATES)
def test_isolating_covariates(case, model_name, protected, publish_model, tmp_path):
    cohort = make_cohort(ISOLATING_COVARIATES[case])
    model = publish_model(cohort, model_name)
    for layer_name in ("dna", "rna"):
        fraction = compute_recovered_fraction(model, cohort, layer_name)
        assert fraction < 0.4 if protected else fraction == 1
    if protected:
        assert "rare clinic" not in (tmp_path / model_name / "value.json").read_text()


def test_rare_exposure_level(protected, publish_model):
    cohort = make_cohort(exposures={"drug": replace_target(SITES, "rare drug")})
    fraction = compute_recovered_fraction(publish_model(cohort, "macbxdp_model"), cohort, "dna")
    assert fraction < 0.4 if protected else fraction == 1


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_encoder_excludes_outlying_covariate(model_name, protected, publish_model):
    model = publish_model(make_cohort(ISOLATING_COVARIATES["outlying_number"]), model_name)
    encoder = model.schema_.covariate_encoder
    estimate = encoder.mean[0] + encoder.scale[0] * np.sqrt(SUBJECT_COUNT - 1)
    assert estimate < 300 if protected else estimate == pytest.approx(99_999, rel=1e-3)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_rare_level_within_layer(model_name, protected, publish_model):
    rna = simulate_values()[1].copy()
    rna[2::2] = np.nan  # the target is the only subject of site b with this layer
    cohort = make_cohort({"site": SITES}, rna=rna, protein=simulate_values()[1])
    fraction = compute_recovered_fraction(publish_model(cohort, model_name), cohort, "rna")
    assert fraction < 0.4 if protected else fraction == 1


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_rare_level_within_feature(model_name, protected, publish_model):
    rna = simulate_values()[1].copy()
    rna[2::2, 1:] = np.nan  # every subject has the layer, through its first feature
    cohort = make_cohort({"site": SITES}, rna=rna)
    model = publish_model(cohort, model_name)
    scaler = get_scalers(model)["rna"]
    terms = model.schema_.covariate_encoder.transform(cohort.covariates)
    # With mean imputation, the fitted deviation of site b is the target's, divided by its size.
    estimates = scaler.mean + (SUBJECT_COUNT / 2) * terms[TARGET] @ scaler.covariate_coefficients
    errors = np.abs(estimates - get_true_values(cohort, "rna", scaler.features))
    assert len(errors) >= 15
    assert np.mean(errors < 0.1) < 0.4 if protected else np.mean(errors < 0.1) > 0.9


def count_recovered_pairs(model, cohort, layer_name):
    """Count the features whose mean +- sd equals the target's value, as with two observations."""
    if layer_name not in model.schema_.layers:
        return 0
    features = model.schema_.layers[layer_name].features
    distances = np.abs(get_true_values(cohort, layer_name, features.index) - features["mean"])
    return np.isclose(distances, features["sd"], atol=1e-4).sum()


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_features_observed_in_two_subjects(model_name, protected, publish_model):
    rna = simulate_values()[1].copy()
    rna[2:, 10:] = np.nan
    cohort = make_cohort(rna=rna)
    recovered_count = count_recovered_pairs(publish_model(cohort, model_name), cohort, "rna")
    assert recovered_count == 0 if protected else recovered_count >= 15


@pytest.mark.parametrize(
    ("model_name", "layer_name"), [("model", "rna"), ("macbxdp_model", "dna2")]
)
def test_layer_of_two_subjects(model_name, layer_name, protected, publish_model):
    """MA-CBxDP excludes a block of two subjects, so a second variant layer is used instead."""
    dna, rna, _ = simulate_values()
    values = np.full_like(rna, np.nan)
    values[:2] = rna[:2] if layer_name == "rna" else [np.zeros(FEATURE_COUNT), 1 + (dna[1] > 0)]
    cohort = make_cohort()
    layer = Layer.from_array(values, "gene" if layer_name == "rna" else "variant")
    cohort = replace(cohort, layers=cohort.layers | {layer_name: layer})
    recovered_count = count_recovered_pairs(publish_model(cohort, model_name), cohort, layer_name)
    assert recovered_count == 0 if protected else recovered_count >= 1


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_private_mutations(model_name, protected, publish_model, tmp_path):
    rna = simulate_values()[1]
    mutations = np.zeros((SUBJECT_COUNT, 2), np.float32)
    mutations[TARGET, 0] = mutations[np.argsort(rna[:, 0])[-5:], 1] = 1
    names = pd.DataFrame({"gene": ""}, index=["private_mutation", "five_carriers"])
    cohort = make_cohort()
    layers = cohort.layers | {"mutations": Layer.from_array(mutations, "variant", names)}
    model = publish_model(
        replace(cohort, layers=layers), model_name, WeaveNetworkParameters(epochs=2)
    )
    assert "five_carriers" in get_scalers(model)["mutations"].features
    stored_text = (tmp_path / model_name / "value.json").read_text()
    assert ("private_mutation" not in stored_text) == protected


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_subject_with_outlying_measurements(model_name, protected, publish_model):
    rna = simulate_values()[1].copy()
    rna[TARGET] = np.random.default_rng(2).uniform(1e4, 1e5, FEATURE_COUNT)
    cohort = make_cohort(rna=rna)
    features = publish_model(cohort, model_name).schema_.layers["rna"].features
    expected = get_true_values(cohort, "rna", features.index)
    recovered = np.isclose(SUBJECT_COUNT * features["mean"], expected, rtol=0.05)
    assert len(recovered) >= 15
    assert not recovered.any() if protected else recovered.all()


def count_subjects_per_node(trees, columns):
    counts = np.zeros(len(trees.split_features), int)
    pending = [(root, np.arange(columns.shape[1])) for root in trees.root_indices]
    while pending:
        node, subjects = pending.pop()
        counts[node] = len(subjects)
        if trees.split_features[node] != TREE_LEAF:
            goes_left = columns[trees.split_features[node], subjects] <= trees.thresholds[node]
            left = trees.left_children[node]
            pending += [(left, subjects[goes_left]), (left + 1, subjects[~goes_left])]
    return counts


def test_tree_leaves(protected, publish_model):
    """A leaf of one subject stores that subject's outcome."""
    cohort = make_cohort()
    outcomes = simulate_values()[1][:, 0] + np.random.default_rng(3).normal(size=SUBJECT_COUNT)
    model = publish_model(replace(cohort, outcome=Outcome("continuous", outcomes)))
    columns = model.scaler_.transform(cohort).transposed
    ensembles = list(iter_objects(model, TreeEnsemble))
    assert len(ensembles) == 3
    leaf_values = np.concatenate([
        model.link_.mean + model.link_.scale * len(trees.root_indices) * trees.node_values[:, 0]
        for trees in ensembles
    ])  # fmt: skip
    counts = np.concatenate([count_subjects_per_node(trees, columns) for trees in ensembles])
    recovered = np.isclose(leaf_values[counts < 5, None], outcomes, rtol=0, atol=1e-5).any(axis=0)
    assert counts.min() >= 5 if protected else recovered.sum() > 20


def test_tree_thresholds(protected, publish_model):
    """A midpoint threshold lets either of two adjacent subjects derive the other's value."""
    cohort = make_cohort()
    model = publish_model(cohort)
    columns = np.sort(model.scaler_.transform(cohort).transposed, axis=1)
    midpoints, is_midpoint = (columns[:, 1:] + columns[:, :-1]) / 2, []
    for trees in iter_objects(model, TreeEnsemble):
        on_rna = trees.split_features >= FEATURE_COUNT
        distances = np.abs(midpoints[trees.split_features[on_rna]] - trees.thresholds[on_rna, None])
        is_midpoint += list(distances.min(axis=1) < 1e-6)
    assert np.mean(is_midpoint) < 0.01 if protected else all(is_midpoint)


def test_kernel_axes(protected, publish_model):
    """A multivariate outlier would determine one principal axis."""
    rng = np.random.default_rng(4)
    signs = rng.choice([-1, 1], 300)
    values = rng.standard_normal((SUBJECT_COUNT, 300)).astype(np.float32)
    values[TARGET] = 4 * signs
    cohort = make_cohort(rna=values)
    model = publish_model(replace(cohort, layers={"rna": cohort.layers["rna"]}))
    kernels = [
        component
        for component in iter_objects(model, Storable)
        if hasattr(component, "quadratic_coefficients")
    ]
    sign_agreement = max(
        np.abs(np.sign(kernel.components[:, :-1]) @ signs[kernel.feature_indices]).max() / 300
        for kernel in kernels
    )
    assert sign_agreement < 0.35 if protected else sign_agreement > 0.5


def test_inner_fold_scalers_identical(publish_model):
    """Their differences would be sums over the held-out subjects of each covariate level."""
    model = publish_model(make_cohort({"site": SITES}), network=WeaveNetworkParameters(epochs=2))
    assert len(model.weighted_networks_) == 3
    for _, network in model.weighted_networks_:
        for name, scaler in network.encoder.scaler.layer_scalers.items():
            np.testing.assert_allclose(
                scaler.mean, model.scaler_.layer_scalers[name].mean, atol=1e-6
            )
            np.testing.assert_allclose(
                scaler.covariate_coefficients,
                model.scaler_.layer_scalers[name].covariate_coefficients,
                atol=1e-6,
            )


def test_unlabelled_subject_differencing(publish_model):
    cohort = make_cohort()
    dna = cohort.layers["dna"]
    dna = replace(dna, features=dna.features.assign(frequency=dna.read().mean(axis=0) / 2))
    outcome = replace(cohort.target, values=replace_target(cohort.target.values, np.nan))
    model = publish_model(replace(cohort, layers=cohort.layers | {"dna": dna}, outcome=outcome))
    features = model.schema_.layers["dna"].features
    estimates = SUBJECT_COUNT * features["mean"]
    estimates -= (SUBJECT_COUNT - 1) * model.scaler_.layer_scalers["dna"].mean
    assert np.mean(np.abs(estimates - get_true_values(cohort, "dna", features.index)) < 0.1) < 0.4
    assert "frequency" not in features


def test_link_excludes_outlying_outcome(protected, publish_model):
    outcomes = replace_target(simulate_values()[1][:, 0].astype(float), 1e5)
    model = publish_model(replace(make_cohort(), outcome=Outcome("continuous", outcomes)))
    estimate = model.link_.mean + model.link_.scale * np.sqrt(SUBJECT_COUNT - 1)
    assert estimate < 100 if protected else estimate == pytest.approx(1e5, rel=1e-3)


def test_ancestry_loadings(protected):
    """An ancestry outlier would determine a component whose loadings are its genotypes."""
    calls = np.random.default_rng(5).binomial(2, 0.1, (SUBJECT_COUNT, 1000)).astype(np.float32)
    calls[TARGET] = np.resize([0, 2], 1000)
    features = pd.DataFrame({"frequency": calls.mean(axis=0) / 2})
    loadings = fit_pca_loadings(Layer.from_array(calls, "variant", features), 2)
    correlation = loadings.corrwith(pd.Series(calls[TARGET])).abs().max()
    assert correlation < 0.2 if protected else correlation > 0.9


@pytest.mark.parametrize("kind", ["binary", "survival"])
@pytest.mark.parametrize("case_count", [4, 5])
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_model_withheld_below_five_cases(kind, case_count, model_name):
    cases = (np.arange(SUBJECT_COUNT) < case_count).astype(float)
    outcome = Outcome(kind, cases, ("control", "case"))
    if kind == "survival":
        outcome = Outcome(kind, AGES, events=cases)
    cohort = replace(make_cohort(), outcome=outcome)
    model = fit_pipeline_model(cohort, model_name)
    assert isinstance(model, Skipped) == (case_count < 5)


def test_published_model_entries():
    """MOGONET stores its training rows, and the baselines' trees have leaves of one subject."""
    entries = {}
    for path in Path(__file__).parents[1].glob("conf/base/catalog*.yml"):
        entries |= yaml.safe_load(path.read_text()) or {}
    published = [name for name, entry in entries.items() if "publish" in entry]
    directories = [name for name in published if "/06_models/" in entries[name]["filepath"]]
    assert sorted(directories) == sorted(MODEL_NAMES)
    assert not [name for name in published if name.endswith("_runs")]


def remove_labels(cohort, subjects):
    values = cohort.target.values.copy()
    values[subjects] = np.nan
    return replace(cohort, outcome=replace(cohort.target, values=values))


def remove_target_block(**tables):
    rna = simulate_values()[1].copy()
    rna[TARGET] = np.nan
    return make_cohort(rna=rna, **tables)


def assert_reconstruction(estimates, layer, protected, subjects=(TARGET,)):
    """Under protection, the error must exceed that of predicting the mean: 1 standard deviation."""
    values = pd.DataFrame(layer.read(), columns=layer.features.index)
    errors = ((estimates - values.iloc[list(subjects)].sum()) / values.std()).dropna()
    assert len(errors) >= 15
    error = np.sqrt(np.mean(errors**2))
    assert error > 1 if protected else error < 0.05


def sum_powers(model, layer_name, subject_count):
    features = model.schema_.layers[layer_name].features.astype({"mean": float, "sd": float})
    mean, sd = features["mean"], features["sd"]
    return subject_count * mean, subject_count * (sd**2 + mean**2)


@pytest.mark.parametrize("unlabelled_count", [1, 4])
def test_differencing_of_unlabelled_subjects(unlabelled_count, protected):
    cohort = remove_labels(make_cohort(), np.arange(unlabelled_count))
    weave, macbxdp = (fit_pipeline_model(cohort, name) for name in MODEL_NAMES)
    for name, layer in cohort.layers.items():
        sums, squares = sum_powers(macbxdp, name, SUBJECT_COUNT)
        subset_sums, subset_squares = sum_powers(weave, name, SUBJECT_COUNT - unlabelled_count)
        assert_reconstruction(sums - subset_sums, layer, protected, range(unlabelled_count))
        squared = replace(layer, source=layer.read() ** 2)
        assert_reconstruction(squares - subset_squares, squared, protected, range(unlabelled_count))


def test_differencing_of_subject_without_block(protected):
    cohort = remove_target_block(covariates={"age": AGES})
    weave, macbxdp = (fit_pipeline_model(cohort, name) for name in MODEL_NAMES)
    estimates = sum_powers(weave, "dna", SUBJECT_COUNT)[0]
    estimates -= sum_powers(macbxdp, "dna", SUBJECT_COUNT - 1)[0]
    assert_reconstruction(estimates, cohort.layers["dna"], protected)
    age = SUBJECT_COUNT * weave.schema_.covariate_encoder.mean[0]
    age -= (SUBJECT_COUNT - 1) * macbxdp.schema_.covariate_encoder.mean[0]
    assert (age == pytest.approx(AGES[TARGET], abs=0.01)) != protected


def test_differencing_within_covariate_level(protected, publish_model):
    """Ten subjects are unlabelled, but the target is the only one of them at its site."""
    cohort = remove_labels(make_cohort({"site": SITES}), [TARGET, *range(1, 19, 2)])
    level_sums = []
    for model_name, level_size in [("macbxdp_model", 60), ("model", 59)]:
        model = publish_model(cohort, model_name)
        scaler = get_scalers(model)["rna"]
        terms = model.schema_.covariate_encoder.transform(cohort.covariates)[TARGET]
        means = pd.Series(scaler.mean + terms @ scaler.covariate_coefficients, scaler.features)
        level_sums.append(level_size * means)
    assert_reconstruction(level_sums[0] - level_sums[1], cohort.layers["rna"], protected)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_differencing_of_ancestry_statistics(model_name, protected, publish_model):
    """The loadings, frequencies and the components' zero mean come from all genotyped subjects."""
    cohort = remove_target_block()
    dna = cohort.layers["dna"]
    dna = replace(dna, features=dna.features.assign(frequency=dna.read().mean(axis=0) / 2))
    dna = replace(dna, loadings=fit_pca_loadings(dna, 1))
    scores = compute_principal_components(dna, dna.loadings).set_axis(cohort.subjects)
    cohort = replace(cohort, layers=cohort.layers | {"dna": dna}, covariates=scores)
    model = publish_model(remove_labels(cohort, [TARGET]), model_name)
    schema, subject_count = model.schema_, SUBJECT_COUNT - 1
    frequency = schema.ancestry_variants["dna"]["frequency"]
    estimates = 2 * SUBJECT_COUNT * frequency - sum_powers(model, "dna", subject_count)[0]
    assert_reconstruction(estimates, dna, protected)
    score = -subject_count * schema.covariate_encoder.mean[0]
    assert (score == pytest.approx(scores["PC1"].iloc[TARGET], abs=0.01)) != protected

    # X' PC is proportional to the loadings over all subjects, and to the slopes without the target.
    pc, scaler = scores["PC1"].to_numpy(), get_scalers(model)["dna"]
    products = schema.ancestry_loadings["dna"]["PC1"] * np.sqrt(2 * frequency * (1 - frequency))
    slopes = scaler.covariate_coefficients[0] / schema.covariate_encoder.scale[0]
    differences = products * (pc @ pc) - pd.Series(slopes, scaler.features) * pc[1:].var() * 119
    estimates = 2 * frequency + differences / pc[TARGET] * subject_count / SUBJECT_COUNT
    assert_reconstruction(estimates, dna, protected)


def test_differencing_of_precentered_features(protected):
    rna = simulate_values()[1]
    cohort = remove_labels(make_cohort(rna=rna - rna.mean(axis=0)), [TARGET])
    scaler = ow.Ridge().fit(cohort).scaler_.layer_scalers["rna"]
    estimates = pd.Series(-(SUBJECT_COUNT - 1) * scaler.mean, scaler.features)
    assert_reconstruction(estimates, cohort.layers["rna"], protected)


def test_differencing_of_reported_cell_counts(protected, monkeypatch):
    """A model's mean dosage over all subjects, minus the allele count of a G x E profile."""
    monkeypatch.setattr("omicweave.association.gxe.MIN_SUBJECTS", 5 if protected else 1)
    cohort = make_cohort(exposures={"site": SITES}).take(np.arange(1, SUBJECT_COUNT))
    dna, rng = make_cohort().layers["dna"], np.random.default_rng(0)
    responses = {"score": ResponseVariate(rng.normal(size=119), np.ones((119, 1)), 1)}
    estimates = pd.Series(dna.read().sum(axis=0), dna.features.index)
    for variant in dna.features.index:
        pair = {"layer": ["dna"], "variant": [variant], "exposure": "site", "response": "score"}
        cells = compute_interaction_profiles(cohort, pd.DataFrame(pair), responses)
        estimates[variant] -= cells["n"] @ cells["genotype"]
    assert_reconstruction(estimates, dna, protected)


def test_differencing_of_reported_frequencies(protected):
    """A model's mean dosage over all subjects, minus the scan of a trait that the target lacks."""
    layer, rng = make_snp_layer(simulate_values()[0]), np.random.default_rng(0)
    null_model = make_trait_and_null_model(
        "continuous", np.zeros(119), rng.normal(size=(119, 1)), rng, np.arange(119)
    )[1]
    scanned, parameters = layer.take(np.arange(1, SUBJECT_COUNT)), FollowupParameters()
    [(_, tests)] = run_calibrated_scan(scanned, [null_model], parameters.scan)
    scans = {"trait": TraitScan("dna", scanned, null_model, tests)}
    table = summarize_scans(scans, None, parameters, None).tables["snps"].set_index("feature")
    estimates = layer.read().sum(axis=0) - 2 * 119 * table["frequency"]
    assert_reconstruction(estimates, layer, protected)


def test_perturbation_is_small_and_reproducible():
    cohort = remove_labels(make_cohort({"site": SITES, "age": AGES}), [TARGET])
    parameters = WeaveParameters(inner_folds=3, network=WeaveNetworkParameters(epochs=2))
    exact, perturbed, repeated = (
        ow.Weave(parameters=parameters).fit(subjects)
        for subjects in (cohort.select_labelled(), cohort, cohort)
    )
    scores = [model.decision_function(cohort) for model in (exact, perturbed, repeated)]
    assert 0.99 < np.corrcoef(scores[0], scores[1])[0, 1] < 1
    np.testing.assert_array_equal(scores[1], scores[2])
    for _, network in perturbed.weighted_networks_:  # independent noise could be averaged out
        expected = perturbed.scaler_.layer_scalers["rna"].mean
        actual = network.encoder.scaler.layer_scalers["rna"].mean
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def assert_save_rejected(model, directory, message):
    with pytest.raises(ow.UserError, match=message) as error:
        ow.save(model, directory / "model")
    assert "\n" not in str(error.value)
    assert not (directory / "model").exists()


@pytest.mark.parametrize("visit_count", [1, 5])
def test_save_rejects_class_of_one_person(visit_count, tmp_path):
    rng, cases = np.random.default_rng(6), np.arange(SUBJECT_COUNT) < visit_count
    values = rng.standard_normal((SUBJECT_COUNT, 300)).astype(np.float32)
    values[cases] = values[TARGET]
    cohort = make_cohort(rna=values)
    outcome = replace(cohort.target, values=cases.astype(float))
    groups = np.where(cases, 0, cohort.groups)
    cohort = replace(cohort, layers={"rna": cohort.layers["rna"]}, outcome=outcome, groups=groups)
    model = ow.Ridge(alpha=1).fit(cohort)
    assert np.corrcoef(model.coef_.ravel(), values[TARGET])[0, 1] > 0.7
    assert_save_rejected(model, tmp_path, r"class 'case' has fewer than 5 .* \(1\)")


def test_level_of_one_person(publish_model):
    dna, rna, _ = (values.copy() for values in simulate_values())
    dna[:30:6], rna[:30:6] = dna[TARGET], rna[TARGET]
    is_visit = np.isin(np.arange(SUBJECT_COUNT), range(0, 30, 6))
    cohort = make_cohort({"site": np.where(is_visit, "rare clinic", SITES)}, dna=dna, rna=rna)
    assert compute_recovered_fraction(publish_model(cohort), cohort, "rna") == 1
    cohort = replace(cohort, groups=np.where(is_visit, 0, cohort.groups))
    assert compute_recovered_fraction(publish_model(cohort), cohort, "rna") < 0.4


def test_large_groups_count_as_rows():
    cohort = replace(make_cohort({"site": SITES}), groups=np.arange(SUBJECT_COUNT) % 4)
    model = ow.Ridge().fit(cohort)
    assert model.withholding_reason_ is None
    assert model.schema_.covariate_encoder.levels == {"site": ["b", "c"]}


def test_save_rejects_training_rows(tmp_path):
    cohort = make_cohort()
    model = ow.Mogonet({"view_epochs": 1, "fusion_epochs": 1}).fit(cohort)
    rows = model.view_networks_["rna"].training_features
    scaled = model.encoder_.scaler.transform(cohort).layer_values["rna"]
    assert np.isclose(scaled, rows[0], atol=1e-5).all(axis=1).any()
    assert_save_rejected(model, tmp_path, "training rows")


@pytest.mark.parametrize("estimator_class", [ow.RandomForest, ow.Boosting])
def test_save_rejects_small_leaves(estimator_class, tmp_path):
    def get_min_node_size(model):
        columns = model.scaler_.transform(cohort).transposed
        return count_subjects_per_node(model.model_.trees, columns).min()

    cohort = replace(make_cohort(), outcome=Outcome("continuous", simulate_values()[1][:, 0] * 1.0))
    model = estimator_class(n_estimators=30).fit(cohort)
    assert get_min_node_size(model) < 5
    assert_save_rejected(model, tmp_path, "min_samples_leaf=5")
    assert_save_rejected(model.set_params(min_samples_leaf=5), tmp_path, "min_samples_leaf=5")
    ow.save(model.fit(cohort), tmp_path)
    assert get_min_node_size(ow.load_model(tmp_path)) >= 5


def test_save_rejects_unsupported_values(tmp_path):
    cohort = make_cohort()
    for value in (cohort, ow.Weave(), ow.SMCCA()):
        assert_save_rejected(value, tmp_path, "not a fitted")
    assert_save_rejected(ow.ScikitLearn(GaussianNB()).fit(cohort), tmp_path, "without pickle")
    ow.Ridge.fit_batch([unchecked := ow.Ridge()], [cohort])
    assert_save_rejected(unchecked, tmp_path, "not fitted with disclosure control")
    store.save(unchecked, tmp_path)
    assert isinstance(ow.load_model(tmp_path), ow.Ridge)


@pytest.mark.parametrize(
    "estimator",
    [
        ow.Lasso(),
        ow.BestLayer(),
        ow.Boosting(n_estimators=5, min_samples_leaf=5),
        ow.MLP({"epochs": 2}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_saved_predictor_scores_new_subjects(estimator, tmp_path):
    cohort = remove_labels(make_cohort({"site": SITES}), [TARGET])
    ow.save(model=estimator.fit(cohort), folder=tmp_path)
    results = ow.predict_subjects(ow.load_model(folder=tmp_path), cohort)
    expected = estimator.predict_proba(cohort)[:, 1]
    np.testing.assert_allclose(results.subjects["predicted"], expected, atol=1e-6)
    assert results.contributions.empty == isinstance(estimator, ow.MLP)


def test_predict_subjects_explains_unsupported_models(tmp_path):
    cohort, (_, rna, labels) = make_cohort(), simulate_values()
    models = {"no outcome": ow.SMCCA().fit(cohort), "schema": ow.Ridge().fit(rna, labels)}
    for message, model in models.items():
        ow.save(model, tmp_path)
        with pytest.raises(ow.UserError, match=message):
            ow.predict_subjects(ow.load_model(tmp_path), cohort)


def make_outlying_outcome_cohort(background_scale=1):
    rng = np.random.default_rng(0)
    cohort = make_cohort(rna=rng.standard_normal((SUBJECT_COUNT, 300)).astype(np.float32))
    outcomes = replace_target(background_scale * rng.normal(size=SUBJECT_COUNT), 1e4)
    return replace(cohort, outcome=Outcome("continuous", outcomes))


def test_save_rejects_outlying_outcome(tmp_path):
    cohort = make_outlying_outcome_cohort()
    model = ow.Ridge(alpha=1).fit(cohort)
    assert np.corrcoef(model.coef_.ravel()[-300:], cohort.layers["rna"].read()[TARGET])[0, 1] > 0.7
    assert_save_rejected(model, tmp_path, "the outcome has outliers")


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_model_withheld_for_outcome_that_varies_in_one_subject(model_name):
    model = fit_pipeline_model(make_outlying_outcome_cohort(background_scale=0), model_name)
    assert "the outcome is constant without" in model.reason


def test_association_model_winsorizes_outcome():
    cohort = make_outlying_outcome_cohort()
    low, high = np.sort(cohort.target.values)[[4, -5]]
    clipped = replace_target(cohort.target.values, high + 2 * (high - low))
    parameters = MACBxDPParameters(**MACBXDP_PARAMETERS | {"prediction_weight": 0.5}, baselines=[])
    actual, expected = (
        fit_macbxdp(subjects, [], parameters, ComputeParameters(), 0)[1].loadings["rna"]
        for subjects in (cohort, replace(cohort, outcome=Outcome("continuous", clipped)))
    )
    np.testing.assert_allclose(actual, expected)
    fold_model = ow.MACBxDP(parameters).fit_design(AssociationDesign(cohort, parameters, 0, "cpu"))
    assert not np.allclose(fold_model.model_.loadings["rna"], expected, atol=1e-3)


def test_save_rejects_association_model_of_small_class(tmp_path):
    cohort = make_cohort()
    outcome = replace(cohort.target, values=replace_target(np.zeros(SUBJECT_COUNT), 1))
    estimator = ow.MACBxDP(MACBXDP_PARAMETERS).fit(replace(cohort, outcome=outcome))
    for model in (estimator, estimator.model_):
        assert_save_rejected(model, tmp_path, "class 'case' has fewer than 5")


def test_thresholds_hide_exact_genotype_means(protected):
    """Without covariates, a SNP's thresholds are the z-scores of the dosages 0.5 and 1.5."""
    cohort = remove_labels(make_cohort(), [TARGET])
    model, sums = fit_pipeline_model(cohort, "model"), simulate_values()[0][1:].sum(axis=0)
    ensembles, errors = list(iter_objects(model, TreeEnsemble)), []
    for snp in range(FEATURE_COUNT):
        thresholds = [trees.thresholds[trees.split_features == snp] for trees in ensembles]
        if len(thresholds := np.unique(np.concatenate(thresholds))) == 2:
            mean = 0.5 - thresholds[0] / (thresholds[1] - thresholds[0])
            errors.append((SUBJECT_COUNT - 1) * mean - sums[snp])
    assert len(errors) >= 15
    error = np.sqrt(np.mean(np.square(errors)))
    assert error > 1 if protected else error < 0.01


def test_tanh_moments_hide_exact_genotype_counts(protected):
    """The moments are functions of the three genotype counts, which can be enumerated."""
    count = SUBJECT_COUNT - 1
    model = fit_pipeline_model(remove_labels(make_cohort(), [TARGET]), "model")
    [scaler] = iter_objects(model, TanhScaler)
    # Each row holds the counts of the dosages 0, 1 and 2.
    grid = np.array([(count - i - j, i, j) for i in range(1, count) for j in range(count - i)])
    weights, dosages = grid / count, np.arange(3)
    deviations = dosages - weights @ dosages[:, None]
    z_scores = deviations / np.sqrt(np.vecdot(weights, deviations**2))[:, None]
    bounded = np.tanh(z_scores / TANH_SCALE)
    means = np.vecdot(weights, bounded)
    scales = np.sqrt(np.vecdot(weights, bounded**2) - means**2)
    distances = np.hypot(means - scaler.mean[:FEATURE_COUNT], scales - scaler.scale[:FEATURE_COUNT])
    expected = simulate_values()[0][1:].sum(axis=0)
    fraction = np.mean(grid[distances.argmin(axis=1)] @ dosages == expected)
    assert fraction < 0.3 if protected else fraction > 0.9


def test_noise_of_one_model_prevents_differencing():
    """Node weights of trees can still disclose exact allele counts of the labelled subjects."""
    cohort = remove_labels(make_cohort(), [TARGET])
    sums = sum_powers(fit_pipeline_model(cohort, "macbxdp_model"), "dna", SUBJECT_COUNT)[0]
    dna = cohort.layers["dna"]
    exact_sums = pd.Series(dna.read()[1:].sum(axis=0), dna.features.index)
    assert_reconstruction(sums - exact_sums, dna, protected=True)


def test_noise_seed_depends_on_other_layers():
    """A binary covariate or one SNP has too few possible values to keep a seed secret."""
    rna = simulate_values()[1]
    cohorts = (remove_labels(make_cohort({"site": SITES}, rna=x), [TARGET]) for x in (rna, -rna))
    original, negated = (ow.Ridge().fit(cohort).schema_ for cohort in cohorts)
    assert original.covariate_encoder.mean != negated.covariate_encoder.mean
    assert (original.layers["dna"].features["mean"] != negated.layers["dna"].features["mean"]).all()


def make_private_variant_study():
    dna, rna, _ = simulate_values()
    dna = dna[:, :6].copy()
    dna[:, 2] = replace_target(np.zeros(SUBJECT_COUNT), 1)
    names = ["rs0", "rs1", "private_variant", "rs3", "rs4", "rs5"]
    genes = [f"G{index}" for index in range(6)]
    layers = {
        "dna": Layer.from_array(dna, "variant", pd.DataFrame({"gene": genes}, names)),
        "rna": Layer.from_array(rna[:, :6], "gene", pd.DataFrame({"gene": genes}, genes)),
    }
    cohort = replace(make_cohort({"site": SITES}), layers=layers)
    prior = ow.build_prior(cohort, pd.DataFrame(pairwise(genes)))
    assert "private_variant" in set(prior.nodes["feature"])
    return cohort, prior


def test_pipeline_model_omits_private_variant_from_prior(tmp_path):
    cohort, prior = make_private_variant_study()
    store.save(fit_pipeline_model(cohort, "model", prior), tmp_path)
    assert "private_variant" not in (tmp_path / "value.json").read_text()
    published = ow.load_model(tmp_path).prior
    assert len(published.nodes) == len(prior.nodes) - 1
    assert len(published.edges) == len(prior.edges) - 1


@pytest.mark.parametrize("name", ["mlp", "mofnet", "joint", "transfuse", "pretrained", "weave"])
def test_saved_network_omits_private_variant(name, tmp_path):
    cohort, prior = make_private_variant_study()
    models = make_fast_networks(prior, epochs=2)
    network = WeaveNetworkParameters(epochs=2)
    models["weave"] = ow.Weave(prior, WeaveParameters(inner_folds=3, network=network))
    if name == "pretrained":
        [modules] = pretrain_modules([cohort], prior, models["transfuse"].pretraining)
        models[name] = models["transfuse"].set_params(pretrained=modules)
    model = models[name].fit(cohort)
    store.save(model, tmp_path / "control")
    assert "private_variant" in (tmp_path / "control" / "value.json").read_text()
    ow.save(model, tmp_path / "model")
    assert "private_variant" not in (tmp_path / "model" / "value.json").read_text()
    loaded = ow.load_model(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(cohort), model.predict_proba(cohort), atol=1e-6)
    if isinstance(model, ow.TransFuse):
        is_private = prior.nodes["feature"].to_numpy()[prior.edges["source"]] == "private_variant"
        expected = model.get_edge_weights()[~is_private]
        np.testing.assert_array_equal(loaded.get_edge_weights(), expected)
        assert np.isfinite(loaded.fit(cohort).predict_proba(cohort)).all()
