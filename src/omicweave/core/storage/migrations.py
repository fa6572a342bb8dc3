"""Migrations of stored objects from earlier format and type versions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.layer import UnfilteredVariants
from omicweave.core.storage.registry import STORED_TYPES

type Fields = dict[str, Any]


def _split_loadings(features: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Separate the loadings, which type version 1 has as columns PC1, PC2, ... of `features`."""
    loadings = features.filter(regex=r"^PC\d+$")
    nonzero = loadings[loadings.any(axis=1)]
    return features.drop(columns=loadings.columns), nonzero if len(nonzero) else None


def _migrate_layer(fields: Fields) -> Fields:
    """Move the bed file's swap mask, the loadings and the filtered variants to their fields."""
    fields = dict(fields)
    if isinstance(fields["source"], tuple):
        fields["source"], mask = fields["source"]
        if (fold_mask := fields.get("allele_swap_mask")) is not None:
            mask = fold_mask if mask is None else mask ^ fold_mask
        fields["allele_swap_mask"] = mask
    if "frequency" in fields["features"]:
        fields["features"], fields["loadings"] = _split_loadings(fields["features"])
    if rejected := fields.pop("filtered_variants", None):
        columns = np.concatenate([fields["columns"], rejected["columns"]])
        indices = rejected["places"]
        order = np.argsort(np.r_[np.delete(np.arange(len(columns)), indices), indices])
        features = pd.concat([fields["features"], rejected["features"]]).iloc[order]
        thresholds = rejected["min_frequency"], rejected["min_call_rate"]
        fields["unfiltered"] = UnfilteredVariants(features, columns[order], *thresholds)
    return fields


def _migrate_cohort_schema(fields: Fields) -> Fields:
    variants, loadings = {}, {}
    for name, snps in fields["ancestry_variants"].items():
        variants[name], loadings[name] = _split_loadings(snps)
    return fields | {"ancestry_variants": variants, "ancestry_loadings": loadings}


FIELD_MIGRATIONS: dict[tuple[str, int], Callable[[Fields], Fields]] = {
    ("layer", 1): _migrate_layer,
    ("cohort_schema", 1): _migrate_cohort_schema,
    # A link of a network also stored its output count.
    ("link", 1): lambda fields: {key: fields[key] for key in fields if key != "n_outputs"},
}
"""By tag and version, the function that converts fields to the next version."""

UNTAGGED_TYPES: dict[str, tuple[str, dict[str, str]]] = {
    "association.results:AssociationStudy": (
        "association_study",
        {
            "subjects_used": "n_subjects_used",
            "patterns": "missingness_patterns",
            "fits": "fit_summaries",
            "objective": "objective_history",
            "prediction": "downstream_metrics",
            "selections": "selected_features",
            "interaction_cells": "interaction_profiles",
            "pairs_tested": "n_pairs_tested",
        },
    ),
    "data.cohort:Cohort": ("cohort", {}),
    "data.folds:LayerView": (
        "fold_feature_selection",
        {"kept": "keep_mask", "swapped": "swapped_variants", "frequency": "allele_frequencies"},
    ),
    "data.folds:Split": (
        "split",
        {"views": "feature_selections", "components": "principal_components"},
    ),
    "data.graph:PriorGraph": ("prior_graph", {"folds": "fold_graphs", "steps": "filter_counts"}),
    "data.layer:Layer": ("layer", {"rejected": "filtered_variants", "recoded": "allele_swap_mask"}),
    "data.outcome:Outcome": ("outcome", {}),
    "data.storable:Skipped": ("skipped", {}),
    "estimators.association.model:AssociationModel": (
        "association_model",
        {"main": "main_effects", "pairs": "interaction_effects"},
    ),
    "estimators.controls:BestLayer": ("best_layer", {"settings_": "best_params_"}),
    "estimators.controls:CovariatesOnly": ("covariates_only", {"settings_": "best_params_"}),
    "estimators.ensembles:Boosting": ("boosting", {"settings_": "best_params_"}),
    "estimators.ensembles:RandomForest": ("random_forest", {"settings_": "best_params_"}),
    "estimators.graph_linear:GraphNet": ("graphnet", {"settings_": "best_params_"}),
    "estimators.graph_linear:Modularity": ("modularity", {"settings_": "best_params_"}),
    "estimators.joint:JointNetwork": ("joint_network", {"members_": "networks_"}),
    "estimators.kernel:KernelModel": (
        "kernel_model",
        {
            "rows": "feature_indices",
            "scales": "feature_scales",
            "axes": "components",
            "shrinkages": "whitening_shrinkages",
            "slopes": "linear_coefficients",
            "curvatures": "quadratic_coefficients",
        },
    ),
    "estimators.linear:ElasticNet": ("elastic_net", {"settings_": "best_params_"}),
    "estimators.linear:Lasso": ("lasso", {"settings_": "best_params_"}),
    "estimators.linear:Ridge": ("ridge", {"settings_": "best_params_"}),
    "estimators.mlp:MLP": ("mlp", {"members_": "networks_"}),
    "estimators.models:BoostedModel": ("boosted_model", {}),
    "estimators.models:ForestModel": ("forest_model", {}),
    "estimators.models:LinearModel": ("linear_model", {"weights": "coefficients"}),
    "estimators.models:ModelSum": ("additive_model", {}),
    "estimators.models:TamedModel": ("transformed_model", {"tamer": "scaler"}),
    "estimators.mofnet:MoFNet": ("mofnet", {"members_": "networks_"}),
    "estimators.mogonet:Mogonet": (
        "mogonet",
        {"inputs_": "encoder_", "views_": "view_networks_", "fusion_": "fusion_weights_"},
    ),
    "estimators.mogonet:View": (
        "view_network",
        {"training": "training_features", "threshold": "similarity_threshold"},
    ),
    "estimators.network:FittedNetwork": (
        "fitted_network",
        {"inputs": "encoder", "history": "validation_losses"},
    ),
    "estimators.offsets:PatternOffsets": ("missingness_offsets", {"terms": "coefficients"}),
    "estimators.pretraining:PretrainedFolds": ("pretrained_folds", {"everyone": "all_subjects"}),
    "estimators.pretraining:PretrainedModules": ("pretrained_modules", {}),
    "estimators.transfuse:TransFuse": ("transfuse", {"members_": "networks_"}),
    "estimators.transfuse:TransFuseScratch": ("transfuse_scratch", {"members_": "networks_"}),
    "estimators.weave:Weave": (
        "weave",
        {"settings_": "best_params_", "networks_": "weighted_networks_"},
    ),
    "evaluation.results:EvaluationResult": ("evaluation_result", {"chance": "null_model_scores"}),
    "evaluation.runs:FoldRun": ("fold_run", {"ablated": "ablation_predictions"}),
    "evaluation.runs:MethodRun": ("method_run", {"complete_only": "complete_case_folds"}),
    "followup.analysis:Analysis": ("followup_result", {"same_subjects": "uses_selection_subjects"}),
    "followup.markers:Query": ("enrichment_query", {"background": "background_genes"}),
    "followup.markers:Selection": ("followup_markers", {"queries": "enrichment_queries"}),
    "ingest.accounting:Accounting": ("ingestion_summary", {"subjects_read": "subject_row_count"}),
    "interpret.replication_result:ReplicationResult": (
        "replication_result",
        {"matching": "feature_matching"},
    ),
    "interpret.subnetworks:Subnetworks": ("subnetworks", {"curve": "pruning_curve"}),
    "nn.inputs:Inputs": ("input_encoder", {"flags_presence": "add_indicator"}),
    "nn.losses:Link": ("link", {}),
    "nn.network:Network": ("neural_network", {"stages": "layers"}),
    "nn.network:Stage": (
        "network_layer",
        {"carried": "passthrough_count", "dropped": "dropout_input_count", "rectified": "use_relu"},
    ),
    "nn.wiring:Module": ("omics_module", {"prior_rows": "prior_edge_indices"}),
    "nn.wiring:Wiring": ("sparse_connectivity", {"bridge": "bridge_layer"}),
    "parameters.baselines:Baselines": ("baseline_parameters", {}),
    "parameters.baselines:OwnEstimator": ("custom_estimator_parameters", {}),
    "parameters.baselines:Tuning": ("tuning_parameters", {}),
    "parameters.finetuning:Finetuning": ("finetuning_parameters", {}),
    "parameters.networks:JointParameters": ("joint_network_parameters", {}),
    "parameters.networks:MlpParameters": ("mlp_parameters", {}),
    "parameters.networks:MofnetParameters": ("mofnet_parameters", {}),
    "parameters.networks:MogonetParameters": ("mogonet_parameters", {}),
    "parameters.pretraining:Pretraining": ("pretraining_parameters", {}),
    "parameters.weave:WeaveNetwork": ("weave_network_parameters", {}),
    "parameters.weave:WeaveParameters": ("weave_parameters", {}),
    "preprocessing.encoding:TableEncoder": ("table_encoder", {}),
    "preprocessing.scaling:CohortScaler": (
        "cohort_scaler",
        {"covariates": "covariate_encoder", "layers": "layer_scalers"},
    ),
    "preprocessing.scaling:LayerScaler": ("layer_scaler", {"slopes": "covariate_coefficients"}),
    "preprocessing.schema:CohortSchema": (
        "cohort_schema",
        {
            "covariates": "covariate_encoder",
            "exposures": "exposure_encoder",
            "ancestry": "ancestry_variants",
        },
    ),
    "preprocessing.schema:LayerSchema": ("layer_schema", {"usual_count": "mean_observed_count"}),
    "preprocessing.taming:Tamer": ("tanh_scaler", {"shares": "signal_fractions"}),
    "solvers.likelihoods:Link": ("link", {}),
    "solvers.trees:Trees": (
        "tree_ensemble",
        {
            "roots": "root_indices",
            "features": "split_features",
            "left": "left_children",
            "weights": "node_weights",
            "values": "node_values",
        },
    ),
}
"""By the class path that formats 1 and 2 store: the tag, and version 1's name of each attribute."""


def migrate_untagged_object(class_path: str, attributes: Fields) -> tuple[str, int, Fields]:
    """Convert an object of format 1 or 2 to its tag, the type version 1 and its fields."""
    tag, field_names = UNTAGGED_TYPES[class_path.removeprefix("omicweave.")]
    return tag, 1, {field_names.get(name, name): value for name, value in attributes.items()}


def migrate_fields(tag: str, version: int, fields: Fields) -> Fields:
    """Convert the `fields` of an object from `version` to the current version of `tag`."""
    for source_version in range(version, STORED_TYPES[tag].version):
        fields = FIELD_MIGRATIONS[tag, source_version](fields)
    return fields
