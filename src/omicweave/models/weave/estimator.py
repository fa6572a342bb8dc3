"""The `Weave` stacked ensemble, and the joint network that is one of its base learners."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.device import get_torch_device
from omicweave.core.prior_graph import PriorGraph
from omicweave.models.fitted_models import AdditiveModel
from omicweave.models.neural.base import BaseNetworkPredictor, FittedNetwork
from omicweave.models.neural.connectivity import OmicsModule, SparseConnectivity, recompute_fan_in
from omicweave.models.neural.inputs import InputEncoder, screen_features
from omicweave.models.neural.jobs import TrainingJob
from omicweave.models.neural.network import NeuralNetwork
from omicweave.models.neural.stack import compute_path_gradients
from omicweave.models.neural.training import build_grid_jobs, make_validation_splits
from omicweave.models.tuning import InnerCVDesign, SharedDesigns, TunedPredictor
from omicweave.models.weave.offsets import MissingnessOffsets
from omicweave.models.weave.stacking import (
    NETWORK_LEARNER_NAME,
    fit_base_learners,
    fit_stacking_weights,
    get_prior_weights,
)
from omicweave.parameters.models import WeaveNetworkParameters, WeaveParameters
from omicweave.parameters.neural import JointNetworkParameters
from omicweave.preprocessing.scaling import CohortScaler
from omicweave.preprocessing.schema import CohortSchema
from omicweave.stats import disclosure


class JointNetwork(BaseNetworkPredictor):
    """Network with TransFuse's architecture, trained end to end on all subjects.

    The prediction head receives missingness indicators, and training applies dropout to entire
    layers. A layer that is not in the prior graph gets a separate module. For a layer in the graph,
    features that are not nodes are unused.

    Parameters
    ----------
    prior : PriorGraph, optional
        Graph that defines the sparse connectivity.
    parameters : JointNetworkParameters, optional
        Architecture and training hyperparameters.
    seed : int, default=0
        Random seed.
    device : str, default="cpu"
        Torch device for training networks.
    """

    _parameter_classes: ClassVar = {"parameters": JointNetworkParameters}

    def __init__(
        self,
        prior: PriorGraph | None = None,
        parameters: JointNetworkParameters | None = None,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.prior, self.parameters, self.seed, self.device = prior, parameters, seed, device

    def _get_scaling_cohort(self, cohort: Cohort) -> Cohort:
        """Return the subjects on which the input scaler is fitted."""
        return cohort

    def _build_training_jobs(self, cohort: Cohort) -> list[tuple[InputEncoder, list[TrainingJob]]]:
        parameters = self._get_parameters("parameters")
        base = SparseConnectivity([])
        if self.prior is not None:
            base = SparseConnectivity.from_prior(self.prior)
        scaling_cohort = self._get_scaling_cohort(cohort)
        unlinked = {n: layer for n, layer in cohort.layers.items() if n not in base.features}
        needs_screening = any(x.n_features > parameters.max_features for x in unlinked.values())
        splits = make_validation_splits(cohort, parameters.validation_folds, [self.seed])
        member_jobs: list[tuple[InputEncoder, list[TrainingJob]]] = []
        for member in range(parameters.members):
            split, seed = splits[member % len(splits)], [self.seed, member]
            if needs_screening or not member_jobs:  # screening excludes the validation subjects
                train_cohort = replace(cohort, layers=unlinked).take(split[0])
                features = screen_features(train_cohort, parameters.max_features)
                modules = [OmicsModule.create_without_prior(*layer) for layer in features.items()]
                connectivity = replace(base, modules=base.modules + modules)
                encoder = InputEncoder.fit(
                    scaling_cohort, connectivity.features, add_indicator=True
                )
                data = encoder.build_training_data(cohort)
            n_auxiliary, n_outputs = encoder.n_auxiliary_inputs, cohort.target.n_outputs
            layers = connectivity.build_layers(n_auxiliary, parameters.hidden, n_outputs)
            layers = [recompute_fan_in(layer) for layer in layers]
            network = NeuralNetwork.initialize(layers, seed).mask_inputs(encoder.unused_mask)
            jobs = build_grid_jobs(network, data, split, parameters, seed, parameters.layer_dropout)
            member_jobs.append((encoder, jobs))
        return member_jobs


class InnerFoldNetwork(JointNetwork):
    """Joint network trained on a subset of `scaling_cohort`, with a scaler fitted on all of it.

    The difference between the scalers of two overlapping subsets would disclose the subjects
    outside the overlap, such as the only member of a covariate level in an inner fold.
    """

    def __init__(
        self,
        scaling_cohort: Cohort,
        prior: PriorGraph | None,
        parameters: JointNetworkParameters,
        seed: int,
        device: str,
    ) -> None:
        super().__init__(prior, parameters, seed, device)
        self.scaling_cohort = scaling_cohort

    def _get_scaling_cohort(self, cohort: Cohort) -> Cohort:
        return self.scaling_cohort


class Weave(TunedPredictor):
    """Stacked ensemble of linear, kernel, tree and neural models; the default predictor.

    It supports any missingness pattern in training and prediction. The base learners are combined
    with non-negative weights fitted to their out-of-fold scores.

    Parameters
    ----------
    prior : PriorGraph, optional
        Graph that defines the connectivity of the joint network.
    parameters : WeaveParameters or dict, optional
        The `weave` parameter section.
    seed : int, default=0
        Random seed.
    device : str, default="cpu"
        Torch device for training networks.
    evenness, inner_folds : optional
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    stack_ : DataFrame
        Each base `learner` with its stacking `weight` and out-of-fold `loss`.
    model_ : AdditiveModel
        Weighted sum of the base learners other than the networks.
    weighted_networks_ : list of (float, FittedNetwork)
        Inner-fold networks with their weights.
    schema_ : CohortSchema
        Model inputs, used to align new subjects.
    offsets_ : MissingnessOffsets or None
        Intercept corrections for missing layers.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import Weave
    >>> X, y = make_classification(random_state=0)
    >>> Weave().fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    weighted_networks_: list[tuple[float, FittedNetwork]]
    stack_: pd.DataFrame
    schema_: CohortSchema
    offsets_: MissingnessOffsets | None = None

    has_feature_importances = True
    _parameter_classes: ClassVar = {"parameters": WeaveParameters}

    def __init__(
        self,
        prior: PriorGraph | None = None,
        parameters: WeaveParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        evenness: float | None = None,
        inner_folds: int | None = None,
    ) -> None:
        self.prior, self.parameters, self.seed, self.device = prior, parameters, seed, device
        self.evenness, self.inner_folds = evenness, inner_folds

    def _get_tuning(self) -> WeaveParameters:
        return self._get_parameters("parameters", "evenness", "inner_folds")

    def _get_scalers(self) -> list[CohortScaler]:
        return [self.scaler_, *(net.encoder.scaler for _, net in self.weighted_networks_)]

    def _get_withholding_reason(self, cohort: Cohort) -> str | None:
        return super()._get_withholding_reason(disclosure.winsorize_outcome(cohort))

    def _fit(self, cohort: Cohort, designs: SharedDesigns | None = None) -> None:
        parameters = self._get_tuning()
        if parameters.network:
            get_torch_device(self.device)  # validate it before the other learners are fitted
        cohort = disclosure.winsorize_outcome(cohort)
        design = self._build_design(cohort, designs)
        results = fit_base_learners(design)
        oof_scores = {name: result.out_of_fold_scores for name, result in results.items()}
        networks: list[FittedNetwork] = []
        if parameters.network and design.feature_mask[:, design.n_covariates :].any():
            networks, oof_scores[NETWORK_LEARNER_NAME] = self._fit_networks(
                cohort, design, parameters.network
            )

        scores = np.stack(list(oof_scores.values()))
        n_features = design.feature_mask[-1, design.n_covariates :].sum()
        prior_weights = get_prior_weights(list(oof_scores), n_features)
        weights, intercepts = fit_stacking_weights(
            scores, design.likelihood, prior_weights, parameters.evenness
        )
        weight_by_name = dict(zip(oof_scores, weights.tolist(), strict=True))
        terms = [(weight_by_name[name], result.model) for name, result in results.items()]
        self.model_ = AdditiveModel.from_terms(terms, intercepts)
        network_weight = weight_by_name.get(NETWORK_LEARNER_NAME, 0) / max(len(networks), 1)
        self.weighted_networks_ = [(network_weight, net) for net in networks if network_weight]
        losses = design.likelihood.compute_mean_loss(scores)
        self.stack_ = pd.DataFrame({"learner": list(oof_scores), "weight": weights, "loss": losses})
        self.scaler_, self.link_ = design.scaler, design.likelihood.link
        labelled = cohort.select_labelled()  # the subjects that the scaler was fitted on
        self.schema_ = self._fit_schema(cohort)
        layer_names = [name for name, layer in self.schema_.layers.items() if len(layer.features)]
        self.offsets_ = MissingnessOffsets.fit(
            labelled, layer_names, self._compute_stacked_scores, self.link_, self.seed
        )

    def _fit_networks(
        self, cohort: Cohort, design: InnerCVDesign, parameters: WeaveNetworkParameters
    ) -> tuple[list[FittedNetwork], np.ndarray]:
        """Return the inner-fold networks, whose mean is the learner, and out-of-fold scores."""
        cohort = _select_supported_features(cohort.select_labelled())
        train_masks = design.sample_weights[:-1] > 0
        seeds = np.random.SeedSequence(self.seed).generate_state(len(train_masks)).tolist()
        predictors = [
            InnerFoldNetwork(cohort, self.prior, parameters, seed, self.device) for seed in seeds
        ]
        InnerFoldNetwork.fit_batch(predictors, [cohort.take(mask) for mask in train_masks])
        oof_scores = np.zeros(design.likelihood.targets.shape)
        for predictor, train_mask in zip(predictors, train_masks, strict=True):
            outputs = [net.compute_outputs(cohort.take(~train_mask)) for net in predictor.networks_]
            oof_scores[:, ~train_mask] = np.mean(outputs, axis=0).T
        return [member for predictor in predictors for member in predictor.networks_], oof_scores

    def _compute_scores(self, cohort: Cohort) -> np.ndarray:
        offsets = self.offsets_.compute_offsets(cohort) if self.offsets_ else 0
        return self._compute_stacked_scores(cohort) + offsets

    def _compute_stacked_scores(self, cohort: Cohort) -> np.ndarray:
        """Compute the weighted sum of the base learners' scores, in chunks of subjects."""
        scores = []
        for chunk in self._iter_chunks(cohort):
            outputs = (w * net.compute_outputs(chunk).T for w, net in self.weighted_networks_)
            scores.append(sum(outputs, super()._compute_scores(chunk)))
        return np.hstack(scores)

    def _compute_contributions(self, cohort: Cohort, design_transposed: np.ndarray) -> np.ndarray:
        """Sum the weighted linear terms, decision path contributions and integrated gradients."""
        contributions = super()._compute_contributions(cohort, design_transposed)
        column_names = pd.MultiIndex.from_frame(self.scaler_.feature_table)
        for weight, network in self.weighted_networks_:
            inputs = network.encoder.transform(cohort)
            input_names = pd.MultiIndex.from_frame(network.encoder.build_feature_table())
            indices = column_names.get_indexer(input_names)
            matches = np.flatnonzero(indices >= 0)
            identity_link = replace(network.encoder.link, kind="continuous", mean=0.0, scale=1.0)
            for output in range(len(contributions)):
                gradients = compute_path_gradients(
                    network.network, identity_link, inputs, get_torch_device("cpu"), output
                )
                contributions[output, indices[matches]] += weight * (gradients * inputs).T[matches]
        return contributions


def _select_supported_features(cohort: Cohort) -> Cohort:
    """Drop rare features, since networks store input names, which disclose private variants."""
    layers = {
        name: layer.select_features(supported)
        for name, layer in cohort.layers.items()
        if (supported := disclosure.get_supported_mask(layer)).any()
    }
    return replace(cohort, layers=layers)
