"""Tests of TransFuse pre-training, fine-tuning and transfer between cohorts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from sklearn.metrics import roc_auc_score

from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.models.neural import training
from omicweave.models.neural.transfuse import TransFuse, pretrain_folds, pretrain_modules
from omicweave.parameters.neural import PretrainingParameters
from omicweave.preprocessing.ingestion.folds import make_folds
from omicweave.preprocessing.priors.graph_randomization import rewire_graph
from tests.models.helpers import make_fast_networks
from tests.toy import make_toy_cohort, make_toy_prior

CPU = torch.device("cpu")


def make_model(epochs=4, prior=None, name="transfuse"):
    return make_fast_networks(prior or make_toy_prior(), epochs)[name]


def make_prior_without_layer(layer):
    """Return the toy prior with the nodes of `layer` marked as unmeasured."""
    prior = make_toy_prior()
    prior.nodes.loc[prior.nodes["layer"] == layer, "layer"] = ""
    return prior


@pytest.fixture
def recorded_jobs(monkeypatch):
    """The `jobs` argument of each call to `train_jobs`."""
    calls, train_jobs = [], training.train_jobs

    def record_jobs(jobs, *arguments):
        calls.append(jobs)
        return train_jobs(jobs, *arguments)

    monkeypatch.setattr(training, "train_jobs", record_jobs)
    return calls


def make_partially_overlapping_cohort():
    cohort = make_toy_cohort(95, missing=0)
    protein = cohort.layers["protein"]
    protein = replace(protein, rows=np.where(np.arange(95) < 35, protein.rows, -1))
    return replace(cohort, layers={"rna": cohort.layers["rna"], "protein": protein})


def test_partially_overlapping_layers_use_all_subjects(recorded_jobs):
    cohort, model = (
        make_partially_overlapping_cohort(),
        make_model(prior=make_prior_without_layer("dna")),
    )
    [modules] = pretrain_modules([cohort], model.prior, model.pretraining)
    counts = modules.summary[["layer", "subjects", "complete_subjects"]].to_numpy().tolist()
    assert counts == [["rna", 60, 0], ["protein", 35, 35]]
    model.set_params(pretrained=modules).fit(cohort)
    sizes = [
        [len(job.train_indices) + len(job.validation_indices) for job in jobs]
        for jobs in recorded_jobs
    ]
    assert sizes == [[60, 35], [35], [35]]


def test_pretraining_has_no_test_set_leakage():
    cohort, model = (
        make_partially_overlapping_cohort(),
        make_model(prior=make_prior_without_layer("dna")),
    )
    splits = make_folds(cohort, 3, 1, 0)
    rna, labels = cohort.layers["rna"], cohort.target.values.copy()
    values = rna.read()
    values[splits[0].test] += 10
    labels[splits[0].test] = 1 - labels[splits[0].test]
    perturbed_cohort = replace(
        cohort,
        layers=cohort.layers | {"rna": Layer.from_array(values, "gene", rna.features)},
        outcome=replace(cohort.target, values=labels),
    )
    expected, actual = (
        [
            modules.modules["rna"].parameters
            for modules in pretrain_folds(c, splits, model.prior, model.pretraining, 0, "cpu").folds
        ]
        for c in (cohort, perturbed_cohort)
    )
    np.testing.assert_array_equal(expected[0], actual[0])
    assert not np.array_equal(expected[1], actual[1])


def test_finetuning_is_initialized_from_previous_phases(recorded_jobs):
    cohort, model = make_toy_cohort(300), make_model(8)
    [modules] = pretrain_modules([cohort], model.prior, model.pretraining)
    model.set_params(pretrained=modules).fit(cohort)
    _, [frozen], [unfrozen] = recorded_jobs
    module_networks = [modules.modules[layer] for layer in ("dna", "rna", "protein")]
    assert unfrozen.network.get_weights(0).tolist() == [
        w for module in module_networks for w in module.get_weights(0)
    ]
    assert unfrozen.network.get_biases(0).tolist() == [
        b for module in module_networks for b in module.get_biases(0)
    ]
    assert frozen.hyperparameters.l1 == 0
    [head], [finetuned] = (training.train_jobs([job], CPU, "") for job in (frozen, unfrozen))
    np.testing.assert_array_equal(
        unfrozen.network.slice_layers(1).parameters, head.network.parameters
    )
    assert finetuned.validation_losses[0] == pytest.approx(head.best_loss, abs=1e-5)


def test_pretraining_improves_auc_with_few_complete_subjects():
    cohort, test_cohort = (
        make_toy_cohort(700, missing=0.55),
        make_toy_cohort(400, missing=0, seed=1),
    )
    cohort = cohort.take(~cohort.complete_mask | (np.cumsum(cohort.complete_mask) <= 60))
    pretrained_auc, baseline_auc = (
        roc_auc_score(
            test_cohort.target.values,
            make_model(12, name=name).fit(cohort).predict_outcome(test_cohort),
        )
        for name in ("transfuse", "transfuse_scratch")
    )
    assert pretrained_auc > baseline_auc + 0.05


@pytest.mark.parametrize("name", ["transfuse", "mofnet", "joint"])
@pytest.mark.parametrize("missing_layer", ["dna", "rna", "protein"])
def test_fits_complete_cohort_with_two_roles(name, missing_layer):
    cohort, test_cohort = make_toy_cohort(400, missing=0), make_toy_cohort(300, missing=0, seed=1)
    cohort = replace(cohort, layers={n: v for n, v in cohort.layers.items() if n != missing_layer})
    model = make_model(8, make_prior_without_layer(missing_layer), name).fit(cohort)
    assert roc_auc_score(test_cohort.target.values, model.predict_outcome(test_cohort)) > 0.65
    assert set(model.compute_feature_importances(test_cohort)["layer"]) == set(cohort.layers)


def test_too_few_complete_subjects_gives_skip_reason():
    cohort = make_toy_cohort(100)
    cohort = cohort.take(~cohort.complete_mask)
    assert "observed; got 0" in make_model().get_skip_reason(cohort)
    skipped = pretrain_folds(
        cohort, make_folds(cohort, 2, 1, 0), make_toy_prior(), PretrainingParameters(), 0, "cpu"
    )
    assert isinstance(skipped, Skipped)


def test_modules_transfer_to_rescaled_feature_subset():
    model = make_model(10)
    [modules] = pretrain_modules([make_toy_cohort(600)], model.prior, model.pretraining)

    def make_external_cohort(n, seed):
        cohort = make_toy_cohort(n, missing=0, seed=seed)
        layer = cohort.layers["protein"].select_features(np.arange(7, -1, -1))
        protein = Layer.from_array(100 + 7 * layer.read(), "protein", layer.features)
        return replace(cohort, layers={"protein": protein, "rna": cohort.layers["rna"]})

    model.set_params(pretrained=modules).fit(make_external_cohort(120, 1))
    test_cohort = make_external_cohort(300, 2)
    assert roc_auc_score(test_cohort.target.values, model.predict_outcome(test_cohort)) > 0.75
    sources = model.prior.nodes.loc[model.prior.edges["source"]]
    unmatched_mask = (sources["layer"] == "dna") | sources["feature"].isin(["protein8", "protein9"])
    np.testing.assert_array_equal(model.get_edge_weights() == 0, unmatched_mask)
    with pytest.raises(ValueError, match="do not match the prior graph"):
        TransFuse(rewire_graph(model.prior, 0), pretrained=modules).fit(test_cohort)


def test_paper_environment_grid_has_392_points(recorded_jobs):
    path = Path(__file__).parents[3] / "conf" / "paper" / "parameters.yml"
    grid = PretrainingParameters(**yaml.safe_load(path.read_text())["pretraining"], epochs=1)
    cohort = make_toy_cohort(30, missing=0)
    cohort = replace(cohort, layers={"protein": cohort.layers["protein"]})
    [modules] = pretrain_modules([cohort], make_toy_prior(), grid)
    [jobs] = recorded_jobs
    assert len({job.hyperparameters for job in jobs}) == 392
    best_loss = min(result.best_loss for result in training.train_jobs(jobs[::20], CPU, ""))
    assert modules.summary["validation_loss"].item() <= best_loss + 1e-6
