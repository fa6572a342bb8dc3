"""Registry of the built-in methods.

Parameter validation, estimator construction, the evaluation and the report derive from `METHODS`.
Classes are referenced by import path, so that importing this module imports no estimator.
"""

import pkgutil
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Method:
    """A method's display text, its role in the comparison, and how it is constructed."""

    title: str
    """Label in the report."""
    description: str
    """Definition in the report."""
    class_path: str = ""
    """`module:Class` relative to `omicweave`; empty if `pipeline` constructs the estimator."""
    role: Literal["primary", "baseline", "control", "ablation", "derived"] = "baseline"
    pipeline: Literal["finetuning", "baselines", "macbxdp", "interpretation"] = "baselines"
    parameter_section: str = "baselines"
    """The section that the `baselines` pipeline passes to the constructor."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """Further constructor arguments; for an ablation, overrides of the `macbxdp` section."""
    requires_prior: bool = False
    """Whether the constructor takes the prior graph; without one, the method is skipped."""
    is_prior_masked: bool = False
    """Whether only features of the prior graph can be selected."""
    is_best_baseline_candidate: bool = True
    """Whether a baseline is eligible as the best baseline; false for multi-omics networks."""
    has_layer_ablations: bool = False
    """Whether the method is also scored with layers masked at prediction time."""
    doi: str = ""
    """The publication that the report's methods paragraph cites."""

    def make_estimator(self, *args: Any, **kwargs: Any) -> Any:
        """Import the class at `class_path` and instantiate it, adding `arguments`."""
        estimator_class = pkgutil.resolve_name(f"omicweave.{self.class_path}")
        return estimator_class(*args, **kwargs, **self.arguments)


def _define_cca_baseline(title: str, description: str, class_name: str, **arguments: Any) -> Method:
    class_path = f"association.estimators:{class_name}"
    return Method(title, description, class_path, pipeline="macbxdp", arguments=arguments)


def _define_ablation(title: str, change: str, **overrides: Any) -> Method:
    description = f"Ablation: MA-CBxDP {change}."
    return Method(title, description, role="ablation", pipeline="macbxdp", arguments=overrides)


METHODS = {
    "weave": Method(
        "weave",
        "The default predictor: a stacked ensemble of a prior-informed network and baseline "
        "models. It accepts subjects with missing layers.",
        role="primary",
        pipeline="finetuning",
        has_layer_ablations=True,
    ),
    "transfuse": Method(
        "TransFuse",
        "A neural network whose connections are masked by the prior network, with layer-specific "
        "modules pre-trained on incomplete cases.",
        role="primary",
        pipeline="finetuning",
        requires_prior=True,
        is_prior_masked=True,
        has_layer_ablations=True,
        doi="10.1038/s41598-025-14636-2",
    ),
    "transfuse_scratch": Method(
        "TransFuse (no pre-training)",
        "The same architecture, trained on complete cases only.",
        role="primary",
        pipeline="finetuning",
        requires_prior=True,
        is_prior_masked=True,
    ),
    "mofnet": Method(
        "MoFNet",
        "The predecessor of TransFuse: a neural network masked by the prior network.",
        "models.neural.baselines:MoFNet",
        parameter_section="networks.mofnet",
        requires_prior=True,
        is_prior_masked=True,
        is_best_baseline_candidate=False,
    ),
    "mogonet": Method(
        "MOGONET",
        "Graph convolutional networks on subject similarity graphs, one per layer.",
        "models.neural.mogonet:Mogonet",
        parameter_section="networks.mogonet",
        is_best_baseline_candidate=False,
        doi="10.1038/s41467-021-23774-w",
    ),
    "mlp": Method(
        "MLP",
        "A fully connected multilayer perceptron, without prior knowledge.",
        "models.neural.baselines:MLP",
        parameter_section="networks.mlp",
    ),
    "random_forest": Method(
        "Random forest",
        "An ensemble of randomized decision trees.",
        "models.trees.estimators:RandomForest",
    ),
    "boosting": Method(
        "Gradient boosting", "Gradient-boosted decision trees.", "models.trees.estimators:Boosting"
    ),
    "ridge": Method(
        "Ridge", "A linear model with an L2 penalty.", "models.linear.estimators:Ridge"
    ),
    "lasso": Method(
        "Lasso", "A sparse linear model with an L1 penalty.", "models.linear.estimators:Lasso"
    ),
    "elastic_net": Method(
        "Elastic net",
        "A linear model with L1 and L2 penalties.",
        "models.linear.estimators:ElasticNet",
    ),
    "graphnet": Method(
        "GraphNet",
        "A lasso with a graph Laplacian penalty, which gives adjacent features similar "
        "coefficients.",
        "models.linear.estimators:GraphNet",
        requires_prior=True,
    ),
    "modularity": Method(
        "Modularity",
        "A lasso with a modularity penalty, which favours features from one module of the prior "
        "network.",
        "models.linear.estimators:Modularity",
        requires_prior=True,
    ),
    "covariates_only": Method(
        "Covariates only",
        "Control: a model of the covariates, without any data layer.",
        "models.linear.estimators:CovariatesOnly",
        role="control",
    ),
    "best_layer": Method(
        "Best single layer",
        "Control: a single-layer model, with the layer selected within the training set.",
        "models.linear.estimators:BestLayer",
        role="control",
    ),
    "rewired": Method(
        "Rewired network",
        "Control: TransFuse with a degree-preserving randomization of the prior network.",
        role="control",
        pipeline="finetuning",
        requires_prior=True,
        is_prior_masked=True,
    ),
    "subnetworks": Method(
        "Sub-networks",
        "The connected components of the pruned TransFuse model.",
        role="derived",
        pipeline="interpretation",
    ),
    "macbxdp": Method(
        "MA-CBxDP",
        "Sparse multi-block canonical correlation analysis (CCA) of variants, gene-environment "
        "interactions and phenotype blocks.",
        role="primary",
        pipeline="macbxdp",
        doi="10.1093/bib/bbaf178",
    ),
    "macbxdp_no_sparsity": _define_ablation(
        "No sparsity",
        "without the sparsity penalties",
        variant_penalty=0,
        interaction_penalty=0,
        block_penalty=0,
        block_penalty_of={},
        decorrelation=0,  # requires a sparse selection of variants
        max_iter=10,
    ),
    "macbxdp_no_interaction": _define_ablation(
        "No interactions", "without gene-environment interaction terms", interaction_penalty=1
    ),
    "macbxdp_no_decorrelation": _define_ablation(
        "No decorrelation", "with uniform sample weights", decorrelation=0
    ),
    "macbxdp_no_prediction": _define_ablation(
        "No prediction term", "without the outcome prediction loss", prediction_weight=0
    ),
    "smcca": _define_cca_baseline(
        "SMCCA", "Sparse multiple CCA, without interaction terms.", "SMCCA"
    ),
    "adasmcca": _define_cca_baseline(
        "AdaSMCCA", "Sparse multiple CCA with adaptive weights for the pairs of blocks.", "AdaSMCCA"
    ),
    "adasmcca_robust": _define_cca_baseline(
        "AdaSMCCA (robust)",
        "AdaSMCCA that down-weights weakly correlated pairs of blocks.",
        "AdaSMCCA",
        variant="robust",
    ),
    "adasmcca_uncertainty": _define_cca_baseline(
        "AdaSMCCA (uncertainty)",
        "AdaSMCCA that weights each pair of blocks by its estimated noise variance.",
        "AdaSMCCA",
        variant="uncertainty",
    ),
    "relpmdcca": _define_cca_baseline(
        "RelPMDCCA", "Sparse multiple CCA with a relaxed normalization constraint.", "RelPMDCCA"
    ),
}
"""By the name in parameters and result files, in the order of the result tables."""


def get_method_names(**attributes: object) -> tuple[str, ...]:
    """Return the names of the methods with all of `attributes`, such as `role="control"`."""
    return tuple(
        name
        for name, method in METHODS.items()
        if all(getattr(method, key) == value for key, value in attributes.items())
    )


BUILTIN_METHODS = tuple(
    name for name, method in METHODS.items() if method.pipeline in ("finetuning", "baselines")
)
"""The predictors that `evaluation.methods` accepts."""
CONTROL_METHODS = get_method_names(role="control")
