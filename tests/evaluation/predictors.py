"""All predictors, configured as in the pipelines but with few epochs."""

from sklearn.base import clone

from omicweave.models.neural.transfuse import pretrain_folds
from omicweave.models.registry import build_baseline_predictors
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.models import BaselineParameters, WeaveNetworkParameters, WeaveParameters
from omicweave.parameters.neural import NeuralBaselineParameters
from omicweave.preprocessing.priors.graph_randomization import rewire_fold_graphs
from tests.models.helpers import make_fast_networks
from tests.toy import make_toy_prior

CUSTOM_ESTIMATORS = {
    "neighbours": {
        "type": "sklearn.neighbors.KNeighborsClassifier",
        "grid": {"n_neighbors": [3, 9]},
    }
}


def make_all_predictors(cohort, splits, prior=None):
    """`max_features` is below the toy layer sizes, so that screening is exercised."""
    prior, tuning = prior or make_toy_prior(), {"inner_folds": 3, "max_features": 15}
    predictors = build_baseline_predictors(
        prior,
        BaselineParameters(estimators=CUSTOM_ESTIMATORS, **tuning),
        NeuralBaselineParameters(),
        0,
    )
    predictors |= make_fast_networks(prior)
    del predictors["joint"]  # a base learner of weave
    transfuse = predictors["transfuse"]
    pretrained = pretrain_folds(cohort, splits, prior, transfuse.pretraining, 0, "cpu")
    return predictors | {
        "weave": Weave(prior, WeaveParameters(network=WeaveNetworkParameters(epochs=6), **tuning)),
        "rewired": [
            clone(transfuse).set_params(prior=p) for p in rewire_fold_graphs(prior, splits, 0)
        ],
        "transfuse": [
            clone(transfuse).set_params(pretrained=modules) for modules in pretrained.folds
        ],
    }
