"""Neural network predictors with hyperparameters that fit the toy cohort in under a second."""

from omicweave.models.neural.baselines import MLP, MoFNet
from omicweave.models.neural.mogonet import Mogonet
from omicweave.models.neural.transfuse import TransFuse, TransFuseScratch
from omicweave.models.weave.estimator import JointNetwork
from omicweave.parameters.neural import (
    FinetuningParameters,
    JointNetworkParameters,
    MLPParameters,
    MoFNetParameters,
    MogonetParameters,
    PretrainingParameters,
)
from omicweave.preprocessing.priors.graph_randomization import rewire_graph


def make_fast_networks(prior, epochs=6):
    fast_settings = {"epochs": epochs, "learning_rate": 0.01, "l1": 0.001, "dropout": 0.1}
    pretraining = PretrainingParameters(**fast_settings)
    finetuning = FinetuningParameters(
        **fast_settings, hidden=(16, 8), frozen_learning_rate=0.01, scratch_learning_rate=0.01
    )
    mogonet = MogonetParameters(
        hidden=(16, 16, 8),
        max_features=8,
        view_epochs=5 * epochs,
        fusion_epochs=5 * epochs,
        view_learning_rate=0.01,
        fusion_learning_rate=0.03,
    )
    return {
        "transfuse": TransFuse(prior, pretraining, finetuning),
        "transfuse_scratch": TransFuseScratch(prior, finetuning),
        "rewired": TransFuse(rewire_graph(prior, 0), pretraining, finetuning),
        "mofnet": MoFNet(prior, MoFNetParameters(**fast_settings)),
        "mlp": MLP(MLPParameters(**fast_settings, max_features=15)),
        "mogonet": Mogonet(mogonet),
        "joint": JointNetwork(
            prior, JointNetworkParameters(**fast_settings, hidden=(16, 8), members=2)
        ),
    }


EXPECTED_FAILED_CHECKS = {
    "check_classifiers_regression_target": "continuous targets are supported, not rejected"
}
