"""Neural network baselines: a multilayer perceptron and MoFNet."""

from typing import Any, ClassVar

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.models.neural.base import NETWORK_KEYWORDS, BaseNetworkPredictor
from omicweave.models.neural.connectivity import SparseConnectivity, build_mofnet_layers
from omicweave.models.neural.inputs import InputEncoder, screen_features
from omicweave.models.neural.jobs import TrainingJob
from omicweave.models.neural.network import NeuralNetwork, build_dense_head
from omicweave.models.neural.training import build_grid_jobs, make_validation_splits
from omicweave.parameters.neural import MLPParameters, MoFNetParameters


class MLP(BaseNetworkPredictor):
    """A multilayer perceptron on the concatenated features of all layers.

    It is trained on all labelled subjects, with mean imputation of missing values.

    Parameters
    ----------
    parameters : MLPParameters or dict, optional
        Architecture, feature screening and hyperparameter grid.
    seed : int, default=0
        Seed of the initialization, validation split, batch order and dropout.
    device : str, default="cpu"
        PyTorch device used for training.
    epochs, learning_rate, dropout : optional
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    networks_ : list of FittedNetwork
        One element: the network with the lowest validation loss.

    Examples
    --------
    >>> model = MLP().fit(train_cohort)  # doctest: +SKIP
    >>> predictions = model.predict_outcome(test_cohort)  # doctest: +SKIP
    """

    _parameter_classes: ClassVar = {"parameters": MLPParameters}

    def __init__(
        self,
        parameters: MLPParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
    ) -> None:
        self.parameters, self.seed, self.device = parameters, seed, device
        self.epochs, self.learning_rate, self.dropout = epochs, learning_rate, dropout

    def _build_training_jobs(self, cohort: Cohort) -> list[tuple[InputEncoder, list[TrainingJob]]]:
        parameters, seed = self._get_parameters("parameters", *NETWORK_KEYWORDS), [self.seed]
        split = make_validation_splits(cohort, parameters.validation_folds, seed)[0]
        features = screen_features(cohort.take(split[0]), parameters.max_features)
        encoder = InputEncoder.fit(cohort, features)
        n_inputs = encoder.n_features + encoder.n_auxiliary_inputs
        layers = build_dense_head(
            n_inputs, parameters.hidden, cohort.target.n_outputs, dropout_input_count=0
        )
        network = NeuralNetwork.initialize(layers, seed).mask_inputs(encoder.unused_mask)
        data = encoder.build_training_data(cohort)
        return [(encoder, build_grid_jobs(network, data, split, parameters, seed))]


class MoFNet(BaseNetworkPredictor):
    """MoFNet: two network layers masked by the prior graph, followed by a dense head.

    It is trained end to end on all labelled subjects, with mean imputation of missing values.

    Parameters
    ----------
    prior : PriorGraph
        Graph that defines the inputs and the masks.
    parameters : MoFNetParameters or dict, optional
        Hidden layer sizes and hyperparameter grid.
    seed : int, default=0
        Seed of the initialization, validation split, batch order and dropout.
    device : str, default="cpu"
        PyTorch device used for training.
    epochs, learning_rate, dropout : optional
        Override the fields of the same names in `parameters`.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    networks_ : list of FittedNetwork
        One element: the network with the lowest validation loss.

    Examples
    --------
    >>> model = MoFNet(prior).fit(train_cohort)  # doctest: +SKIP
    >>> predictions = model.predict_outcome(test_cohort)  # doctest: +SKIP
    """

    _parameter_classes: ClassVar = {"parameters": MoFNetParameters}

    def __init__(
        self,
        prior: PriorGraph,
        parameters: MoFNetParameters | dict[str, Any] | None = None,
        seed: int = 0,
        device: str = "cpu",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
    ) -> None:
        self.prior, self.parameters, self.seed, self.device = prior, parameters, seed, device
        self.epochs, self.learning_rate, self.dropout = epochs, learning_rate, dropout

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return why the model cannot be fitted on `cohort`, or None if it can."""
        prior_features = SparseConnectivity.from_prior(self.prior).features
        if any(name in cohort.layers for name in prior_features):
            return None
        return "MoFNet requires a layer with features in the prior graph."

    def _build_training_jobs(self, cohort: Cohort) -> list[tuple[InputEncoder, list[TrainingJob]]]:
        parameters, seed = self._get_parameters("parameters", *NETWORK_KEYWORDS), [self.seed]
        encoder = InputEncoder.fit(cohort, SparseConnectivity.from_prior(self.prior).features)
        layers = build_mofnet_layers(
            self.prior, encoder.n_auxiliary_inputs, parameters.hidden, cohort.target.n_outputs
        )
        network = NeuralNetwork.initialize(layers, seed).mask_inputs(encoder.unused_mask)
        split = make_validation_splits(cohort, parameters.validation_folds, seed)[0]
        data = encoder.build_training_data(cohort)
        return [(encoder, build_grid_jobs(network, data, split, parameters, seed))]
