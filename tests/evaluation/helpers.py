"""A fast predictor and cohort factories for the evaluation tests."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.splitting import Split, make_inner_splits
from omicweave.models.base import Predictor
from omicweave.stats.glm import encode_outcome


def concatenate_zero_imputed_layers(cohort):
    return np.nan_to_num(np.hstack([layer.read() for layer in cohort.layers.values()]))


class CovariancePredictor(Predictor):
    """Weights features by their covariance with the outcome; records its training subjects."""

    def __init__(self, gain=1.0):
        self.gain = gain

    def _fit(self, cohort):
        self.training_subjects_, cohort = set(cohort.subjects), cohort.select_labelled()
        values, targets = concatenate_zero_imputed_layers(cohort), encode_outcome(cohort.target)
        self.kind_ = cohort.target.kind
        self.feature_means_, self.mean_ = values.mean(0), targets.mean(0)
        self.weights_ = self.gain * values.T @ (targets - self.mean_) / len(values)

    def _predict(self, cohort):
        assert self.training_subjects_.isdisjoint(cohort.subjects)
        scores = (concatenate_zero_imputed_layers(cohort) - self.feature_means_) @ self.weights_
        if self.kind_ == "binary":
            return expit(4 * scores + np.log(self.mean_ / (1 - self.mean_)))
        return softmax(4 * scores, 1) if self.kind_ == "multiclass" else self.mean_ + scores

    def compute_feature_importances(self, cohort):
        rows = [(n, f) for n, layer in cohort.layers.items() for f in layer.features.index]
        weights = self.weights_[:, -1]
        return pd.DataFrame(rows, columns=["layer", "feature"]).assign(
            score=np.abs(weights), direction=np.sign(weights).astype(int)
        )


def make_splits(cohort, folds=5, repeats=1, seed=0):
    return [
        Split(repeat, fold, train, test[cohort.target.labelled_mask[test]])
        for repeat in range(repeats)
        for fold, (train, test) in enumerate(make_inner_splits(cohort, folds, [seed, repeat]))
    ]


def make_single_layer_cohort(values, outcome, role="gene", **fields):
    if not isinstance(outcome, Outcome):
        outcome = Outcome("binary", outcome.astype(float), ("control", "case"))
    subjects = pd.Index([f"S{i:04d}" for i in range(len(values))])
    return Cohort(subjects, {"x": Layer.from_array(values, role)}, outcome, **fields)


def make_family_cohort(cohort, size, rng):
    """Replicate each subject `size` times with small noise, keeping its label and group."""
    group = np.repeat(np.arange(len(cohort)), size)
    copies, layers = cohort.take(group), {}
    for name, layer in copies.layers.items():
        values = layer.read()
        values += 0.05 * rng.standard_normal(values.shape)
        layers[name] = Layer.from_array(values, layer.role, layer.features)
    subjects = pd.Index([f"S{i:04d}" for i in range(len(group))])
    return replace(copies, subjects=subjects, layers=layers, groups=group)


def make_null_family_cohort(seed, n_families=24, size=3):
    rng = np.random.default_rng(seed)
    founders = make_single_layer_cohort(
        rng.standard_normal((n_families, 10)), np.arange(n_families) % 2
    )
    return make_family_cohort(founders, size, rng)
