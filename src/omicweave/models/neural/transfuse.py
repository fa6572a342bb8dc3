"""TransFuse: pre-training of one module per layer, and fine-tuning of the fused network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from omicweave.core.cohort import Cohort
from omicweave.core.device import get_torch_device
from omicweave.core.parallel import run_tasks
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped, Storable
from omicweave.models.neural.base import NETWORK_KEYWORDS, BaseNetworkPredictor, FittedNetwork
from omicweave.models.neural.connectivity import OmicsModule, SparseConnectivity
from omicweave.models.neural.inputs import InputEncoder
from omicweave.models.neural.jobs import TrainingData, TrainingJob
from omicweave.models.neural.losses import encode_targets
from omicweave.models.neural.network import NeuralNetwork, build_dense_head
from omicweave.models.neural.stack import compute_network_outputs
from omicweave.models.neural.training import (
    build_grid_jobs,
    make_validation_splits,
    run_grid_search,
)
from omicweave.parameters.neural import FinetuningParameters, PretrainingParameters

MIN_COMPLETE_SUBJECTS = 10


@dataclass(frozen=True, eq=False)
class PretrainedModules(Storable):
    """The modules pre-trained on one training set."""

    modules: dict[str, NeuralNetwork]
    """The module of each omics layer, as a single-layer network."""
    summary: pd.DataFrame
    """One row per layer: `layer`, `subjects`, `complete_subjects` (a subset of them), the selected
    `learning_rate`, `l1`, `weight_decay` and `dropout`, the best `epoch`, and `validation_loss`."""


@dataclass(frozen=True, eq=False)
class PretrainedFolds(Storable):
    """The pre-trained modules of all cross-validation splits and of the full cohort."""

    folds: list[PretrainedModules]
    """One element per split, trained on its training subjects."""
    all_subjects: PretrainedModules
    """Trained on the full cohort."""


def get_complete_subject_mask(cohort: Cohort, connectivity: SparseConnectivity) -> np.ndarray:
    """Return the mask of subjects in whom every layer of `connectivity` is observed.

    Layers that are missing for the entire cohort are ignored; if all are, the mask is all False.
    """
    layers = [layer for name, layer in cohort.layers.items() if name in connectivity.features]
    observed_masks = [layer.observed_mask for layer in layers if layer.observed_mask.any()]
    return np.all(observed_masks, axis=0) if observed_masks else np.zeros(len(cohort), bool)


def get_transfuse_skip_reason(cohort: Cohort, prior: PriorGraph) -> str | None:
    """Return why TransFuse cannot be fitted on `cohort` with `prior`, or None if it can."""
    connectivity = SparseConnectivity.from_prior(prior)
    count = get_complete_subject_mask(cohort.select_labelled(), connectivity).sum()
    if count >= MIN_COMPLETE_SUBJECTS:
        return None
    return (
        f"TransFuse requires {MIN_COMPLETE_SUBJECTS} labelled training subjects in whom all layers "
        f"of the prior graph are observed; got {count}."
    )


def pretrain_folds(
    cohort: Cohort,
    splits: Sequence[Split],
    prior: PriorGraph,
    parameters: PretrainingParameters,
    seed: int,
    device: str,
) -> PretrainedFolds | Skipped:
    """Pre-train modules on the training subjects of each split, and on the full cohort.

    Parameters
    ----------
    cohort : Cohort
        All subjects.
    splits : sequence of Split
        Cross-validation splits.
    prior : PriorGraph
        Graph that defines the modules.
    parameters : PretrainingParameters
        Hyperparameter grid and training schedule.
    seed : int
        Seed from which the seed of each split is derived.
    device : str
        PyTorch device used for training.

    Returns
    -------
    pretrained : PretrainedFolds or Skipped
        `Skipped` if there is no outcome, or a split has too few complete training subjects.
    """
    if cohort.outcome is None:
        return Skipped("The study has no outcome to predict.")
    training_sets = [
        (split.split_cohort(cohort)[0], prior.get_for_split(split), split.derive_seed(seed))
        for split in splits
    ]
    for training_cohort, graph, _ in training_sets:
        if reason := get_transfuse_skip_reason(training_cohort, graph):
            return Skipped(reason)
    *folds, all_subjects = _pretrain([*training_sets, (cohort, prior, seed)], parameters, device)
    return PretrainedFolds(folds, all_subjects)


def pretrain_modules(
    cohorts: Sequence[Cohort],
    prior: PriorGraph,
    parameters: PretrainingParameters | dict[str, Any] | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> list[PretrainedModules]:
    """Pre-train modules on each of several cohorts, in shared batches.

    A module is trained on the labelled subjects who have its layer but are incomplete. If they are
    fewer than `parameters.min_subjects` or form a single outcome stratum, all labelled subjects who
    have the layer are used.

    Parameters
    ----------
    cohorts : sequence of Cohort
        Training sets.
    prior : PriorGraph
        Graph that defines the modules.
    parameters : PretrainingParameters or dict, optional
        Hyperparameter grid and training schedule.
    seed : int, default=0
        Seed of the initialization, validation split, batch order and dropout.
    device : str, default="cpu"
        PyTorch device used for training.

    Returns
    -------
    pretrained : list of PretrainedModules
        One element per cohort.

    Examples
    --------
    >>> [modules] = pretrain_modules([source_cohort], prior)  # doctest: +SKIP
    >>> model = TransFuse(prior, pretrained=modules).fit(target_cohort)  # doctest: +SKIP
    """
    training_sets = [(cohort, prior, seed) for cohort in cohorts]
    return _pretrain(training_sets, PretrainingParameters.model_validate(parameters), device)


def _pretrain(
    training_sets: Sequence[tuple[Cohort, PriorGraph, int]],
    parameters: PretrainingParameters,
    device: str,
) -> list[PretrainedModules]:
    tasks = [
        (cohort.select_labelled(), SparseConnectivity.from_prior(prior), parameters, seed)
        for cohort, prior, seed in training_sets
    ]
    grids_by_set = run_tasks(_build_pretraining_grids, tasks, "Scaling")
    grids = [jobs for module_grids in grids_by_set for _, jobs in module_grids]
    best_results = iter(run_grid_search(grids, get_torch_device(device), "Pre-training"))
    results = []
    for module_grids in grids_by_set:
        modules, summary = {}, []
        for (row, _), (job, result) in zip(module_grids, best_results, strict=False):
            module = result.network.slice_layers(0, 1)
            modules[row["layer"]] = replace(module, parameters=module.parameters.copy())
            for name in ("learning_rate", "l1", "weight_decay", "dropout"):
                row[name] = getattr(job.hyperparameters, name)
            best_epoch = result.validation_losses.argmin()
            summary.append(row | {"epoch": best_epoch, "validation_loss": result.best_loss})
        results.append(PretrainedModules(modules, pd.DataFrame(summary)))
    return results


def _build_pretraining_grids(
    cohort: Cohort, connectivity: SparseConnectivity, parameters: PretrainingParameters, seed: int
) -> list[tuple[dict, list[TrainingJob]]]:
    """Return the initial summary row and the training jobs of each trainable module."""
    complete_mask, grids = get_complete_subject_mask(cohort, connectivity), []
    for index, module in enumerate(connectivity.modules):
        layer = cohort.layers.get(module.layer)
        if layer is None or not layer.observed_mask.any() or not len(module.edges):
            continue
        mask = layer.observed_mask & ~complete_mask
        if mask.sum() < parameters.min_subjects or not np.ptp(cohort.target.compute_strata()[mask]):
            mask = layer.observed_mask
        counts = {"subjects": mask.sum(), "complete_subjects": (mask & complete_mask).sum()}
        jobs = _build_module_jobs(cohort, mask, module, parameters, [seed, index])
        grids.append(({"layer": module.layer} | counts, jobs))
    return grids


def _build_module_jobs(
    cohort: Cohort,
    subject_mask: np.ndarray,
    module: OmicsModule,
    parameters: PretrainingParameters,
    seed: list[int],
) -> list[TrainingJob]:
    # Fit the scaler on the full training set, as fine-tuning does, so that the weights transfer.
    encoder = InputEncoder.fit(cohort, {module.layer: module.features})
    subjects = cohort.take(subject_mask)
    link, n_features = encoder.link, encoder.n_features
    features = encoder.transform(subjects)[:, :n_features]
    data = TrainingData(link.kind, features, encode_targets(link, subjects.target))
    hidden_sizes = [getattr(parameters, f"{module.role}_hidden")]
    head = build_dense_head(module.n_nodes, hidden_sizes, cohort.target.n_outputs, module.n_nodes)
    network = NeuralNetwork.initialize([module.to_network_layer(), *head], seed)
    network = network.mask_inputs(encoder.unused_mask[:n_features])
    split = make_validation_splits(subjects, parameters.validation_folds, seed)[0]
    return build_grid_jobs(network, data, split, parameters, seed)


class TransFuseScratch(BaseNetworkPredictor):
    """The TransFuse network without pre-training, fitted on the complete subjects only.

    Parameters
    ----------
    prior : PriorGraph
        Graph that defines the inputs and the masks.
    finetuning : FinetuningParameters or dict, optional
        Hyperparameter grid; `scratch_learning_rate` replaces `learning_rate`.
    seed : int, default=0
        Seed of the initialization, validation split, batch order and dropout.
    device : str, default="cpu"
        PyTorch device used for training.
    epochs, learning_rate, dropout : optional
        Override the fields of the same names in `finetuning`; `learning_rate` overrides
        `scratch_learning_rate`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    networks_ : list of FittedNetwork
        One element: the network with the lowest validation loss.

    Examples
    --------
    >>> model = TransFuseScratch(prior).fit(train_cohort)  # doctest: +SKIP
    >>> predictions = model.predict_outcome(test_cohort)  # doctest: +SKIP
    """

    _parameter_classes: ClassVar[dict[str, Any]] = {"finetuning": FinetuningParameters}

    def __init__(
        self,
        prior: PriorGraph,
        finetuning: FinetuningParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
    ) -> None:
        self.prior, self.finetuning, self.seed, self.device = prior, finetuning, seed, device
        self.epochs, self.learning_rate, self.dropout = epochs, learning_rate, dropout

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return why the model cannot be fitted on `cohort`, or None if it can."""
        return get_transfuse_skip_reason(cohort, self.prior)

    def _get_grid(self) -> FinetuningParameters:
        grid = self._get_parameters("finetuning", *NETWORK_KEYWORDS)
        scratch_grid = grid.model_copy(update={"learning_rate": grid.scratch_learning_rate})
        return scratch_grid if self.learning_rate is None else grid

    def _build_training_jobs(self, cohort: Cohort) -> list[tuple[InputEncoder, list[TrainingJob]]]:
        connectivity = SparseConnectivity.from_prior(self.prior)
        encoder = InputEncoder.fit(cohort, connectivity.features)
        grid, seed, n_outputs = self._get_grid(), [self.seed], cohort.target.n_outputs
        complete_cohort = cohort.take(get_complete_subject_mask(cohort, connectivity))
        layers = connectivity.build_layers(encoder.n_auxiliary_inputs, grid.hidden, n_outputs)
        network = NeuralNetwork.initialize(layers, seed).mask_inputs(encoder.unused_mask)
        split = make_validation_splits(complete_cohort, grid.validation_folds, seed)[0]
        data = encoder.build_training_data(complete_cohort)
        return [(encoder, build_grid_jobs(network, data, split, grid, seed))]


class TransFuse(TransFuseScratch):
    """TransFuse: modules pre-trained on incomplete subjects and fused on complete subjects.

    The modules are masked by the prior graph. After pre-training, the bridge layer and the head are
    trained with the modules frozen, and then the entire network is fine-tuned.

    Parameters
    ----------
    prior : PriorGraph
        Graph that defines the inputs and the masks.
    pretraining : PretrainingParameters or dict, optional
        Hyperparameter grid of pre-training; unused if `pretrained` is provided.
    finetuning : FinetuningParameters or dict, optional
        Hidden layer sizes of the head, and hyperparameter grid of fine-tuning.
    pretrained : PretrainedModules, optional
        Modules that replace the pre-training step. They must derive from the same `prior` but may
        come from another cohort: features are matched by name, and unmatched features are ignored.
    seed : int, default=0
        Seed of the initialization, validation split, batch order and dropout.
    device : str, default="cpu"
        PyTorch device used for training.
    epochs, learning_rate, dropout : optional
        Override the fields of the same names in `finetuning`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    networks_ : list of FittedNetwork
        One element: the fine-tuned network with the lowest validation loss.

    References
    ----------
    TransFuse, Scientific Reports (2025), doi:10.1038/s41598-025-14636-2.

    Examples
    --------
    >>> model = TransFuse(prior).fit(train_cohort)  # doctest: +SKIP
    >>> predictions = model.predict_outcome(test_cohort)  # doctest: +SKIP
    >>> importances = model.compute_feature_importances(test_cohort)  # doctest: +SKIP
    """

    _parameter_classes: ClassVar = {
        "pretraining": PretrainingParameters,
        "finetuning": FinetuningParameters,
    }

    def __init__(
        self,
        prior: PriorGraph,
        pretraining: PretrainingParameters | dict[str, Any] | None = None,
        finetuning: FinetuningParameters | dict[str, Any] | None = None,
        pretrained: PretrainedModules | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
    ) -> None:
        super().__init__(prior, finetuning, seed, device)
        self.epochs, self.learning_rate, self.dropout = epochs, learning_rate, dropout
        self.pretraining, self.pretrained = pretraining, pretrained

    @classmethod
    def fit_batch(cls, predictors: Sequence[Self], cohorts: Sequence[Cohort]) -> None:
        """Fit `predictors[i]` on `cohorts[i]`, training all their networks in shared batches."""
        device = get_torch_device(predictors[0].device)
        encoders, templates, frozen_grids = [], [], []
        for predictor, cohort in zip(predictors, cohorts, strict=True):
            [(encoder, jobs)] = predictor._build_training_jobs(cohort.select_labelled())
            network = predictor._load_pretrained_weights(cohort, jobs[0].network)
            network = network.mask_inputs(encoder.unused_mask)
            encoders.append(encoder)
            templates.append((network.slice_layers(0, 1), jobs))
            frozen_grids.append(predictor._build_frozen_jobs(network, jobs[0], device))
        heads = [head for _, head in run_grid_search(frozen_grids, device, "Fusing frozen modules")]
        unfrozen_grids = [
            [replace(job, network=modules.concatenate(head.network)) for job in jobs]
            for (modules, jobs), head in zip(templates, heads, strict=True)
        ]
        results = [result for _, result in run_grid_search(unfrozen_grids, device, "Fine-tuning")]
        for predictor, encoder, head, tuned in zip(
            predictors, encoders, heads, results, strict=True
        ):
            history = np.concatenate([head.validation_losses, tuned.validation_losses[1:]])
            predictor.networks_ = [FittedNetwork(encoder, tuned.network, history)]

    def get_edge_weights(self) -> np.ndarray:
        """Return the module weight of each row of `prior.edges`; 0 for an edge in no module."""
        modules = SparseConnectivity.from_prior(self.prior).modules
        rows = np.concatenate([module.prior_edge_indices for module in modules])
        weights = np.zeros(len(self.prior.edges))
        weights[rows[rows >= 0]] = self.networks_[0].network.get_weights(0)[rows >= 0]
        return weights

    def _get_grid(self) -> FinetuningParameters:
        return self._get_parameters("finetuning", *NETWORK_KEYWORDS)

    def _load_pretrained_weights(self, cohort: Cohort, network: NeuralNetwork) -> NeuralNetwork:
        """Return a copy of `network` with the pre-trained modules in its first layer."""
        pretrained = self.pretrained
        if pretrained is None:
            [pretrained] = pretrain_modules(
                [cohort], self.prior, self.pretraining, self.seed, self.device
            )
        network = replace(network, parameters=network.parameters.copy())
        weights, biases = network.get_weights(0), network.get_biases(0)
        for module in SparseConnectivity.from_prior(self.prior).modules:
            if source := pretrained.modules.get(module.layer):
                edges = source.layers[0].edges
                if edges is None or not np.array_equal(edges, module.edges):
                    raise ValueError(
                        f"The pretrained edges of {module.layer!r} do not match the prior graph."
                    )
                weights[: len(module.edges)] = source.get_weights(0)
                biases[: module.n_nodes] = source.get_biases(0)
            weights, biases = weights[len(module.edges) :], biases[module.n_nodes :]
        return network

    def _build_frozen_jobs(
        self, network: NeuralNetwork, job: TrainingJob, device: torch.device
    ) -> list[TrainingJob]:
        """Build jobs that train the later layers on the frozen modules' precomputed outputs."""
        outputs = compute_network_outputs(network.slice_layers(0, 1), job.data.inputs, device)
        grid = self._get_grid()
        grid = grid.model_copy(update={"learning_rate": grid.frozen_learning_rate, "l1": (0.0,)})
        data, split = replace(job.data, inputs=outputs), (job.train_indices, job.validation_indices)
        return build_grid_jobs(network.slice_layers(1), data, split, grid, [*job.seed, 2])
