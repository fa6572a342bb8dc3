"""The type tag and version of each class that can be stored.

A file holds the tag, so a class can be renamed or moved by editing its path here. A tag never
changes. A change to a class's fields, other than a new field with a default, increments its version
and adds an entry to `migrations.FIELD_MIGRATIONS`.
"""

import pkgutil
from typing import NamedTuple

from omicweave.core.errors import UserError


class StoredType(NamedTuple):
    """The import path of a class, relative to `omicweave`, and the version of its fields."""

    class_path: str
    version: int = 1


class UnknownTypeError(LookupError):
    """A type tag, or its version, was introduced by a later release."""


STORED_TYPES = {
    "adasmcca": StoredType("association.estimators:AdaSMCCA"),
    "macbxdp": StoredType("association.estimators:MACBxDP"),
    "relpmdcca": StoredType("association.estimators:RelPMDCCA"),
    "smcca": StoredType("association.estimators:SMCCA"),
    "penalty_hyperparameters": StoredType("association.views:PenaltyHyperparameters"),
    "association_model": StoredType("association.model:AssociationModel"),
    "association_study": StoredType("association.results:AssociationStudy"),
    "cohort": StoredType("core.cohort:Cohort"),
    "outcome": StoredType("core.cohort:Outcome"),
    "unfiltered_variants": StoredType("core.layer:UnfilteredVariants"),
    "layer": StoredType("core.layer:Layer", 2),
    "prior_graph": StoredType("core.prior_graph:PriorGraph"),
    "prior_sources": StoredType("core.prior_graph:PriorSources"),
    "fold_feature_selection": StoredType("core.splitting:FeatureSelection"),
    "split": StoredType("core.splitting:Split"),
    "skipped": StoredType("core.storable:Skipped"),
    "evaluation_result": StoredType("evaluation.results:EvaluationResult"),
    "fold_run": StoredType("evaluation.results:FoldRun"),
    "method_run": StoredType("evaluation.results:MethodRun"),
    "enrichment_query": StoredType("interpretation.followups.markers:EnrichmentQuery"),
    "followup_markers": StoredType("interpretation.followups.markers:FollowupMarkers"),
    "followup_result": StoredType("interpretation.followups.results:FollowupResult"),
    "replication_result": StoredType("interpretation.replication_result:ReplicationResult"),
    "subnetworks": StoredType("interpretation.subnetworks:Subnetworks"),
    "additive_model": StoredType("models.fitted_models:AdditiveModel"),
    "boosted_model": StoredType("models.fitted_models:BoostedModel"),
    "forest_model": StoredType("models.fitted_models:ForestModel"),
    "linear_model": StoredType("models.fitted_models:LinearModel"),
    "transformed_model": StoredType("models.fitted_models:TransformedModel"),
    "best_layer": StoredType("models.linear.estimators:BestLayer"),
    "covariates_only": StoredType("models.linear.estimators:CovariatesOnly"),
    "elastic_net": StoredType("models.linear.estimators:ElasticNet"),
    "graphnet": StoredType("models.linear.estimators:GraphNet"),
    "lasso": StoredType("models.linear.estimators:Lasso"),
    "modularity": StoredType("models.linear.estimators:Modularity"),
    "ridge": StoredType("models.linear.estimators:Ridge"),
    "fitted_network": StoredType("models.neural.base:FittedNetwork"),
    "mlp": StoredType("models.neural.baselines:MLP"),
    "mofnet": StoredType("models.neural.baselines:MoFNet"),
    "omics_module": StoredType("models.neural.connectivity:OmicsModule"),
    "sparse_connectivity": StoredType("models.neural.connectivity:SparseConnectivity"),
    "input_encoder": StoredType("models.neural.inputs:InputEncoder"),
    "mogonet": StoredType("models.neural.mogonet:Mogonet"),
    "view_network": StoredType("models.neural.mogonet:ViewNetwork"),
    "network_layer": StoredType("models.neural.network:NetworkLayer"),
    "neural_network": StoredType("models.neural.network:NeuralNetwork"),
    "pretrained_folds": StoredType("models.neural.transfuse:PretrainedFolds"),
    "pretrained_modules": StoredType("models.neural.transfuse:PretrainedModules"),
    "transfuse": StoredType("models.neural.transfuse:TransFuse"),
    "transfuse_scratch": StoredType("models.neural.transfuse:TransFuseScratch"),
    "tree_ensemble": StoredType("models.trees.ensemble:TreeEnsemble"),
    "boosting": StoredType("models.trees.estimators:Boosting"),
    "random_forest": StoredType("models.trees.estimators:RandomForest"),
    "joint_network": StoredType("models.weave.estimator:JointNetwork"),
    "weave": StoredType("models.weave.estimator:Weave"),
    "kernel_model": StoredType("models.weave.kernel:KernelModel"),
    "missingness_offsets": StoredType("models.weave.offsets:MissingnessOffsets"),
    "macbxdp_parameters": StoredType("parameters.macbxdp:MACBxDPParameters"),
    "baseline_parameters": StoredType("parameters.models:BaselineParameters"),
    "custom_estimator_parameters": StoredType("parameters.models:CustomEstimatorParameters"),
    "tuning_parameters": StoredType("parameters.models:TuningParameters"),
    "weave_network_parameters": StoredType("parameters.models:WeaveNetworkParameters"),
    "weave_parameters": StoredType("parameters.models:WeaveParameters"),
    "finetuning_parameters": StoredType("parameters.neural:FinetuningParameters"),
    "joint_network_parameters": StoredType("parameters.neural:JointNetworkParameters"),
    "mlp_parameters": StoredType("parameters.neural:MLPParameters"),
    "mofnet_parameters": StoredType("parameters.neural:MoFNetParameters"),
    "mogonet_parameters": StoredType("parameters.neural:MogonetParameters"),
    "pretraining_parameters": StoredType("parameters.neural:PretrainingParameters"),
    "ingestion_summary": StoredType("preprocessing.ingestion.ingestion_summary:IngestionSummary"),
    "tanh_scaler": StoredType("preprocessing.robust_scaling:TanhScaler"),
    "cohort_scaler": StoredType("preprocessing.scaling:CohortScaler"),
    "layer_scaler": StoredType("preprocessing.scaling:LayerScaler"),
    "table_encoder": StoredType("preprocessing.scaling:TableEncoder"),
    "cohort_schema": StoredType("preprocessing.schema:CohortSchema", 2),
    "layer_schema": StoredType("preprocessing.schema:LayerSchema"),
    "link": StoredType("stats.likelihoods:Link", version=2),
}
_TAGS = {f"omicweave.{stored_type.class_path}": tag for tag, stored_type in STORED_TYPES.items()}


def get_type_tag(stored_class: type) -> str:
    """Return the tag of `stored_class`, or raise `UserError` if it is not registered."""
    class_path = f"{stored_class.__module__}:{stored_class.__name__}"
    if class_path not in _TAGS:
        raise UserError(
            f"An object of type {stored_class.__name__} cannot be saved without pickle; "
            "use joblib.dump instead."
        )
    return _TAGS[class_path]


def import_stored_class(tag: str, version: int) -> type:
    """Import the class of `tag`, or raise `UnknownTypeError` if `version` cannot be read."""
    if tag not in STORED_TYPES or version > STORED_TYPES[tag].version:
        raise UnknownTypeError(f"this release cannot read version {version} of type {tag!r}")
    return pkgutil.resolve_name(f"omicweave.{STORED_TYPES[tag].class_path}")
