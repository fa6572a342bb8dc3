"""Construction of the baseline and control predictors from `parameters.methods`."""

from operator import attrgetter
from types import SimpleNamespace

from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Skipped
from omicweave.models.base import Predictor
from omicweave.models.sklearn_adapter import ScikitLearn
from omicweave.parameters.methods import METHODS, get_method_names
from omicweave.parameters.models import BaselineParameters
from omicweave.parameters.neural import NeuralBaselineParameters


def build_baseline_predictors(
    prior: PriorGraph | Skipped,
    baselines: BaselineParameters,
    networks: NeuralBaselineParameters,
    seed: int,
    device: str = "cpu",
) -> dict[str, Predictor | Skipped]:
    """Instantiate all baselines and controls.

    Parameters
    ----------
    prior : PriorGraph or Skipped
        If skipped, the methods that require a prior are skipped with the same reason.
    baselines : BaselineParameters
        Tuning parameters and custom estimators.
    networks : NeuralBaselineParameters
        Hyperparameters of the neural baselines.
    seed : int
        Random seed.
    device : str, default="cpu"
        Torch device for training networks.

    Returns
    -------
    dict of str to Predictor or Skipped
        Unfitted predictors by method name.
    """
    sections = SimpleNamespace(baselines=baselines, networks=networks)
    predictors: dict[str, Predictor | Skipped] = {}
    for name in get_method_names(pipeline="baselines"):
        method = METHODS[name]
        if method.requires_prior and isinstance(prior, Skipped):
            predictors[name] = prior
            continue
        parameters = attrgetter(method.parameter_section)(sections)
        arguments = (prior, parameters) if method.requires_prior else (parameters,)
        predictors[name] = predictor = method.make_estimator(*arguments, seed=seed)
        if "device" in predictor.get_params():
            predictor.set_params(device=device)
    return predictors | {
        name: ScikitLearn.from_parameters(name, estimator, baselines, seed)
        for name, estimator in sorted(baselines.estimators.items())
    }
