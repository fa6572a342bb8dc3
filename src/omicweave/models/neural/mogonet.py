"""MOGONET: one graph convolutional network per omics layer, and a fusion network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from omicweave.core.cohort import Cohort
from omicweave.core.device import get_torch_device
from omicweave.core.storable import Storable
from omicweave.models.base import Predictor
from omicweave.models.neural import graph_convolution as gcn
from omicweave.models.neural.batching import DropoutMaskPool
from omicweave.models.neural.inputs import InputEncoder, screen_features
from omicweave.models.neural.losses import apply_inverse_link, compute_losses
from omicweave.models.neural.training import make_validation_splits
from omicweave.parameters.neural import MogonetParameters
from omicweave.preprocessing.scaling import CohortScaler
from omicweave.stats.likelihoods import Link

MAX_SUBJECTS = 50_000
CLASS_WEIGHT_POWERS = {"uniform": 0, "frequency": 1, "inverse": -1}


@dataclass(frozen=True, eq=False)
class ViewNetwork(Storable):
    """The graph convolutional network of one omics layer (view).

    Attributes
    ----------
    training_features : ndarray of shape (n_training, n_features)
        Features of the training subjects, which are the candidate neighbours at inference.
    similarity_threshold : float
        Minimum cosine similarity of an edge.
    transductive : bool
        Whether the subjects of one prediction call are scored in a common graph.
    weights : list of ndarray
        Alternating weight matrices and biases.
    """

    training_features: np.ndarray
    similarity_threshold: float
    transductive: bool
    weights: list[np.ndarray]

    def make_forward_function(self, features: Tensor) -> Callable[[Sequence[Tensor]], Tensor]:
        """Build the graph of `features`, and return a function from weights to their outputs."""
        queries, n_queries = features.detach().cpu().numpy(), len(features)
        graph, neighbours = gcn.build_inference_graph(
            queries.astype(np.float32),
            self.training_features,
            self.similarity_threshold,
            self.transductive,
        )
        adjacency = gcn.SparseAdjacency(graph.astype(queries.dtype), features.device)
        neighbour_features = _to_tensor(self.training_features[neighbours], features.device)
        propagated = adjacency @ torch.cat([features, neighbour_features])
        return lambda weights: gcn.apply_graph_convolution(weights, adjacency, propagated)[
            :n_queries
        ]


@dataclass(frozen=True)
class _Objective:
    link: Link
    n_outputs: int
    targets: np.ndarray
    class_weights: str
    device: torch.device

    def make_loss_function(self, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Return a function from the outputs of the subjects at `rows` to their mean loss."""
        kind, weights = self.link.kind, np.ones(len(rows), np.float32)
        if kind == "multiclass":
            classes = self.targets[rows, 0].astype(int)
            power = float(CLASS_WEIGHT_POWERS[self.class_weights])
            weights *= np.bincount(classes)[classes] ** power
        targets = torch.as_tensor(self.targets[rows][None], device=self.device)
        sample_weights = torch.as_tensor((weights / weights.sum())[None], device=self.device)
        return lambda outputs: compute_losses(kind, outputs.T[None], targets, sample_weights).sum()


class Mogonet(Predictor):
    """MOGONET: graph convolutions on a subject similarity graph per layer, fused by a VCDN.

    Each layer's network is trained on the subjects in whom that layer is observed. For the other
    subjects, its output is imputed with the training mean.

    Parameters
    ----------
    parameters : MogonetParameters or dict, optional
        Architecture, feature screening and training schedule.
    seed : int, default=0
        Seed of the initialization, validation split and dropout.
    device : str, default="cpu"
        PyTorch device used for training.
    view_epochs, view_learning_rate, dropout, neighbours : optional
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    encoder_ : InputEncoder
        Encoder of the screened features and the covariates.
    view_networks_ : dict of str to ViewNetwork
        Network of each layer that has training subjects.
    mean_outputs_ : dict of str to ndarray
        Mean training output of each of those networks.
    fusion_weights_ : list of ndarray
        Weights of the fusion network; empty for a single layer without covariates.

    References
    ----------
    Wang et al. (2021), Nature Communications, doi:10.1038/s41467-021-23774-w.

    Examples
    --------
    >>> model = Mogonet().fit(train_cohort)  # doctest: +SKIP
    >>> predictions = model.predict_outcome(test_cohort)  # doctest: +SKIP
    """

    encoder_: InputEncoder
    view_networks_: dict[str, ViewNetwork]
    mean_outputs_: dict[str, np.ndarray]
    fusion_weights_: list[np.ndarray]

    has_feature_importances = True
    _parameter_classes: ClassVar = {"parameters": MogonetParameters}

    def __init__(
        self,
        parameters: MogonetParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        view_epochs: int | None = None,
        view_learning_rate: float | None = None,
        dropout: float | None = None,
        neighbours: int | None = None,
    ) -> None:
        self.parameters, self.seed, self.device = parameters, seed, device
        self.view_epochs, self.view_learning_rate = view_epochs, view_learning_rate
        self.dropout, self.neighbours = dropout, neighbours

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return why the model cannot be fitted on `cohort`, or None if it can."""
        if len(cohort) > MAX_SUBJECTS:
            return f"MOGONET supports at most {MAX_SUBJECTS:,} subjects; got {len(cohort):,}."
        if not cohort.select_labelled().observed_mask.any():
            return "MOGONET requires labelled subjects with at least one observed layer."
        return None

    def compute_feature_importances(self, cohort: Cohort) -> pd.DataFrame:
        """Compute the mean absolute gradient times input, with the graph held fixed.

        This is the first-order change of the prediction when a feature is set to zero.

        Returns
        -------
        importances : DataFrame
            One row per feature: `layer`, `feature`, `score` and `direction` (-1, 0 or 1).
        """
        device = get_torch_device(self.device)
        features = torch.as_tensor(self.encoder_.transform(cohort), device=device).requires_grad_()
        predicted = self._compute_predictions(features, self.encoder_.get_observed_mask(cohort))
        score = features.new_zeros(features.shape[1])
        for column in predicted.T:
            [gradients] = torch.autograd.grad(column.sum(), features, retain_graph=True)
            score += (gradients * features).detach().abs().mean(dim=0)
        direction = gradients.sum(dim=0).sign().long() * (predicted.shape[1] == 1) * (score > 0)
        table = self.encoder_.build_feature_table()
        columns = {"score": score.double(), "direction": direction}
        return table.assign(**{n: v[: len(table)].cpu().numpy() for n, v in columns.items()})

    @property
    def _parameters(self) -> MogonetParameters:
        keywords = ("view_epochs", "view_learning_rate", "dropout", "neighbours")
        return self._get_parameters("parameters", *keywords)

    def _get_scalers(self) -> list[CohortScaler]:
        return [self.encoder_.scaler]

    @property
    def _link(self) -> Link:
        """Link of the networks. As in the publication, a binary outcome has two outputs."""
        link = self.encoder_.link
        return Link("multiclass") if link.kind == "binary" else link

    def _get_withholding_reason(self, cohort: Cohort) -> str:
        return "No model is saved: Mogonet stores its training rows. Save another estimator."

    def _fit(self, cohort: Cohort) -> None:
        cohort, parameters = cohort.select_labelled(), self._parameters
        device, rng = get_torch_device(self.device), np.random.default_rng(self.seed)
        train = validation = np.arange(len(cohort))
        if parameters.patience is not None:
            splits = make_validation_splits(cohort, parameters.validation_folds, [self.seed])
            train, validation = splits[0]
        screened_features = screen_features(cohort.take(train), parameters.max_features)
        self.encoder_ = InputEncoder.fit(cohort, screened_features)
        data = self.encoder_.build_training_data(cohort)
        n_outputs = len(cohort.target.classes) or 1
        objective = _Objective(
            self._link, n_outputs, data.targets, parameters.class_weights, device
        )
        observed_mask = self.encoder_.get_observed_mask(cohort)
        features = torch.as_tensor(data.inputs, device=device)

        self.view_networks_, self.mean_outputs_, views = {}, {}, []
        for name, observed in zip(self.encoder_.features, observed_mask.T, strict=True):
            rows, validation_rows = train[observed[train]], validation[observed[validation]]
            if len(rows):
                X = features[:, self.encoder_.get_layer_slice(name)]
                view, outputs = self._fit_view(X, rows, validation_rows, objective, rng)
                self.view_networks_[name], mean_output = view, outputs.mean(dim=0)
                self.mean_outputs_[name] = mean_output.cpu().numpy()
                imputed = mean_output.repeat(len(cohort), 1)
                views.append(imputed.index_put_((_to_tensor(rows, device),), outputs))

        self.fusion_weights_ = []
        if len(views) != 1 or self.encoder_.n_auxiliary_inputs:
            X_train = self._build_fusion_inputs(views, features)[train]
            views = self._compute_view_outputs(features[validation], observed_mask[validation])
            X_val, width = self._build_fusion_inputs(views, features[validation]), X_train.shape[1]
            loss, validation_loss = map(objective.make_loss_function, (train, validation))
            self.fusion_weights_ = gcn.train_full_batch(
                gcn.initialize_xavier_weights([width, width, n_outputs], rng),
                lambda weights: loss(gcn.apply_fusion_network(weights, X_train)),
                lambda weights: validation_loss(gcn.apply_fusion_network(weights, X_val)),
                [(parameters.fusion_learning_rate, parameters.fusion_epochs)],
                parameters.patience,
                device,
            )

    def _fit_view(
        self,
        features: Tensor,
        rows: np.ndarray,
        validation_rows: np.ndarray,
        objective: _Objective,
        rng: np.random.Generator,
    ) -> tuple[ViewNetwork, Tensor]:
        """Fit one layer's network; return it and its outputs for the training `rows`."""
        parameters, device = self._parameters, features.device
        validation_rows = validation_rows if len(validation_rows) else rows
        training_features = features[rows].cpu().numpy()
        threshold = gcn.compute_similarity_threshold(training_features, parameters.neighbours)
        widths = [training_features.shape[1], *parameters.hidden, objective.n_outputs]
        initial_weights = gcn.initialize_xavier_weights(widths, rng)
        view = ViewNetwork(training_features, threshold, parameters.transductive, initial_weights)
        graph = gcn.build_training_graph(training_features, threshold)
        adjacency = gcn.SparseAdjacency(graph, device)
        propagated = adjacency @ features[rows]
        predict_validation = view.make_forward_function(features[validation_rows])
        loss, validation_loss = map(objective.make_loss_function, (rows, validation_rows))
        rate, hidden_sizes = parameters.dropout, parameters.hidden
        pool = DropoutMaskPool([rate], len(rows) * max(hidden_sizes), device)

        def compute_training_loss(weights: list[Tensor]) -> Tensor:
            windows = pool.sample_window_indices(rate, len(hidden_sizes) - 1, rng)
            masks = [
                pool.windows[window, : len(rows) * width].view(-1, width)
                for window, width in zip(windows, hidden_sizes, strict=False)
            ]
            return loss(gcn.apply_graph_convolution(weights, adjacency, propagated, masks))

        phases = [
            (parameters.view_learning_rate, parameters.view_epochs),
            (parameters.late_learning_rate, parameters.fusion_epochs),
        ]
        weights = gcn.train_full_batch(
            view.weights,
            compute_training_loss,
            lambda weights: validation_loss(predict_validation(weights)),
            phases,
            parameters.patience,
            device,
        )
        tensors = [_to_tensor(array, device) for array in weights]
        outputs = gcn.apply_graph_convolution(tensors, adjacency, propagated)
        return replace(view, weights=weights), outputs

    def _compute_view_outputs(self, features: Tensor, observed_mask: np.ndarray) -> list[Tensor]:
        views, device = [], features.device
        for name, observed in zip(self.encoder_.features, observed_mask.T, strict=True):
            if view := self.view_networks_.get(name):
                outputs = features.new_tensor(self.mean_outputs_[name]).repeat(len(features), 1)
                if observed.any():
                    rows = _to_tensor(np.flatnonzero(observed), device)
                    layer_features = features[rows, self.encoder_.get_layer_slice(name)]
                    forward = view.make_forward_function(layer_features)
                    outputs[rows] = forward(
                        [features.new_tensor(weights) for weights in view.weights]
                    )
                views.append(outputs)
        return views

    def _build_fusion_inputs(self, views: list[Tensor], features: Tensor) -> Tensor:
        return gcn.build_fusion_inputs(views, features[:, self.encoder_.n_features :])

    def _compute_predictions(self, features: Tensor, observed_mask: np.ndarray) -> Tensor:
        views = self._compute_view_outputs(features, observed_mask)
        outputs = views[0]
        if self.fusion_weights_:
            weights = [features.new_tensor(array) for array in self.fusion_weights_]
            outputs = gcn.apply_fusion_network(weights, self._build_fusion_inputs(views, features))
        predictions = apply_inverse_link(self._link, outputs.double())
        return predictions[:, 1:] if self.encoder_.link.kind == "binary" else predictions

    def _predict(self, cohort: Cohort) -> np.ndarray:
        # In float32, a subject's rounding error would depend on the other subjects.
        features = torch.from_numpy(self.encoder_.transform(cohort)).double()
        return self._compute_predictions(features, self.encoder_.get_observed_mask(cohort)).numpy()


def _to_tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(values, device=device)
