"""Base class of the predictors that use the batched multi-network trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch

from omicweave.core.cohort import Cohort
from omicweave.core.device import get_torch_device
from omicweave.core.storable import Storable
from omicweave.models.base import Predictor
from omicweave.models.neural.inputs import InputEncoder
from omicweave.models.neural.jobs import TrainingJob
from omicweave.models.neural.losses import apply_inverse_link
from omicweave.models.neural.network import NeuralNetwork
from omicweave.models.neural.stack import compute_network_outputs, compute_path_gradients
from omicweave.models.neural.training import run_grid_search
from omicweave.preprocessing.scaling import CohortScaler

NETWORK_KEYWORDS = ("epochs", "learning_rate", "dropout")
"""Constructor keywords that override the fields of a network's parameters object."""


@dataclass(frozen=True, eq=False)
class FittedNetwork(Storable):
    """A trained network and the encoder of its inputs."""

    encoder: InputEncoder
    network: NeuralNetwork
    validation_losses: np.ndarray
    """Validation loss before training and after each epoch."""

    def compute_outputs(self, cohort: Cohort) -> np.ndarray:
        """Compute the decision scores, of shape (n_subjects, n_outputs).

        The CPU is always used, so that a saved model can be evaluated without a GPU.
        """
        inputs = self.encoder.transform(cohort)
        return compute_network_outputs(self.network, inputs, torch.device("cpu"))

    def compute_attributions(self, cohort: Cohort, device: torch.device) -> pd.DataFrame:
        """Compute the integrated-gradients attribution of each feature.

        Parameters
        ----------
        cohort : Cohort
            Subjects to average over.
        device : torch.device
            Device of the computation.

        Returns
        -------
        attributions : DataFrame
            One row per feature: `layer`, `feature`, `score` (mean absolute integrated gradient,
            summed over outputs) and `slope` (mean path gradient weighted by the squared input; 0 if
            there are several outputs).
        """
        inputs, link = self.encoder.transform(cohort), self.encoder.link
        score, n_outputs = np.zeros(inputs.shape[1]), self.network.layers[-1].n_outputs
        for output_index in range(n_outputs):
            gradients = compute_path_gradients(self.network, link, inputs, device, output_index)
            score += np.abs(gradients * inputs).mean(axis=0)
        slope = (gradients * np.square(inputs)).mean(axis=0) * (n_outputs == 1)
        features = self.encoder.build_feature_table()
        return features.assign(score=score[: len(features)], slope=slope[: len(features)])


class BaseNetworkPredictor(Predictor):
    """An ensemble that averages the outputs of one or more networks.

    Subclasses define the networks in `_build_training_jobs`.

    Attributes
    ----------
    networks_ : list of FittedNetwork
        The ensemble members, each the best of its hyperparameter grid.
    """

    supports_batch_fit: ClassVar[bool] = True
    has_feature_importances = True
    seed: int
    device: str
    networks_: list[FittedNetwork]

    @classmethod
    def fit_batch(cls, predictors: Sequence[Self], cohorts: Sequence[Cohort]) -> None:
        """Fit `predictors[i]` on `cohorts[i]`, training all their networks in shared batches."""
        specifications = [
            predictor._build_training_jobs(cohort.select_labelled())
            for predictor, cohort in zip(predictors, cohorts, strict=True)
        ]
        grids = [jobs for specification in specifications for _, jobs in specification]
        device = get_torch_device(predictors[0].device)
        best_results = iter(run_grid_search(grids, device, cls.__name__))
        for predictor, specification in zip(predictors, specifications, strict=True):
            predictor.networks_ = [
                FittedNetwork(encoder, result.network, result.validation_losses)
                for (encoder, _), (_, result) in zip(specification, best_results, strict=False)
            ]

    def compute_feature_importances(self, cohort: Cohort) -> pd.DataFrame:
        """Compute mean absolute integrated gradients, with the training mean as the baseline.

        Returns
        -------
        importances : DataFrame
            One row per feature: `layer`, `feature`, `score` and `direction` (-1, 0 or 1).
        """
        device = get_torch_device(self.device)
        tables = [member.compute_attributions(cohort, device) for member in self.networks_]
        table = pd.concat(tables).groupby(["layer", "feature"], sort=False, as_index=False).sum()
        direction = np.sign(table.pop("slope")).astype(np.int64)
        return table.assign(score=table["score"] / len(self.networks_), direction=direction)

    def _build_training_jobs(self, cohort: Cohort) -> list[tuple[InputEncoder, list[TrainingJob]]]:
        """Return the input encoder and the grid of training jobs of each ensemble member."""
        raise NotImplementedError

    def _get_scalers(self) -> list[CohortScaler]:
        return [member.encoder.scaler for member in self.networks_]

    def _predict(self, cohort: Cohort) -> np.ndarray:
        member_outputs = [member.compute_outputs(cohort) for member in self.networks_]
        outputs = np.mean(member_outputs, axis=0, dtype=float)
        return apply_inverse_link(self.networks_[0].encoder.link, torch.from_numpy(outputs)).numpy()
