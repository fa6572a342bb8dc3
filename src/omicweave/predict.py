"""Saving and loading of models, and prediction for new subjects."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from omicweave.association.base import BaseSparseCCA
from omicweave.association.model import AssociationModel
from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.models.base import Predictor
from omicweave.models.redaction import remove_unused_inputs
from omicweave.models.tuning import CONTRIBUTION_COLUMNS, TunedPredictor
from omicweave.parameters.evaluation import PredictionParameters
from omicweave.preprocessing.alignment.cohort_alignment import CohortAlignment, LowCoverageError
from omicweave.preprocessing.alignment.drift import detect_table_drift
from omicweave.preprocessing.alignment.feature_matching import FeatureMatch
from omicweave.preprocessing.ingestion.cohort import LayerSources, build_prediction_cohort
from omicweave.preprocessing.ingestion.principal_components import compute_principal_components
from omicweave.preprocessing.ingestion.sources import SubjectSource
from omicweave.preprocessing.schema import CohortSchema

logger = logging.getLogger(__name__)


def save(model: Predictor | BaseSparseCCA | AssociationModel, folder: str | Path) -> None:
    """Write a fitted model to a directory of JSON and safetensors, if it may be published.

    Parameters
    ----------
    model : estimator or AssociationModel
        Fitted model.
    folder : str or Path
        Output directory, which is created if necessary.

    Raises
    ------
    UserError
        If `model` is not fitted, would disclose a subject, or cannot be stored without pickle.
        Nothing is written in that case.

    Examples
    --------
    >>> import omicweave as ow
    >>> ow.save(ow.Weave().fit(cohort), "model")  # doctest: +SKIP
    """
    if not _is_fitted_model(model):
        raise UserError(f"save: this {type(model).__name__} is not a fitted omicweave estimator.")
    if reason := (model.model_ if isinstance(model, BaseSparseCCA) else model).withholding_reason_:
        raise UserError(reason)
    if isinstance(model, Predictor):
        model = remove_unused_inputs(model)
    store.save(model, Path(folder).expanduser())


def load_model(folder: str | Path) -> Any:
    """Load a fitted model.

    Parameters
    ----------
    folder : str or Path
        Model directory, such as results/model or results/macbxdp_model.

    Returns
    -------
    estimator or AssociationModel
        The fitted model.

    Raises
    ------
    UserError
        If the directory is missing or corrupt, or does not contain a fitted model.

    Examples
    --------
    >>> import omicweave as ow
    >>> model = ow.load_model("results/model")  # doctest: +SKIP
    """
    directory = Path(folder).expanduser()
    if not directory.is_dir():
        raise UserError(f"{directory}: no such directory; pass one such as results/model.")
    model = store.load(directory)
    if not _is_fitted_model(model):
        raise UserError(
            f"{directory}: contains a {type(model).__name__}, not a fitted model; pass a model "
            "directory such as results/model."
        )
    return model


def _is_fitted_model(value: Any) -> bool:
    is_model = isinstance(value, Predictor | BaseSparseCCA | AssociationModel)
    return is_model and any(name.endswith("_") for name in vars(value))


def read_new_subjects(
    schemas: Sequence[CohortSchema],
    layers: LayerSources,
    subjects: SubjectSource | None = None,
    gene_names: GeneSymbolResolver | None = None,
    parameters: PredictionParameters | dict[str, Any] | None = None,
) -> Cohort:
    """Read the files of new subjects with the preprocessing of the training data.

    Parameters
    ----------
    schemas : sequence of CohortSchema
        Input schemas of the models to apply; the first is the primary model's.
    layers : LayerSources
        Layer files by name. Layers that no model uses are ignored with a warning.
    subjects : SubjectSource, optional
        Subject table with covariates and exposures.
    gene_names : GeneSymbolResolver, optional
        Mapping from gene identifiers to symbols.
    parameters : PredictionParameters or dict, optional
        Feature matching and reporting options.

    Returns
    -------
    Cohort
        New subjects, with ancestry principal components if a model uses them.

    Raises
    ------
    UserError
        If no layer name matches the models, or a layer appears to be misnamed.
    """
    feature_tables: dict[str, list[pd.DataFrame]] = {}
    columns: dict[str, list[str] | None] = {}
    for schema in schemas:
        for name, layer in schema.layers.items():
            feature_tables.setdefault(name, []).append(layer.features)
        for name, snps in schema.ancestry_variants.items():
            feature_tables.setdefault(name, []).append(snps)
        for encoder in (schema.covariate_encoder, schema.exposure_encoder):
            columns |= {name: encoder.levels.get(name) for name, _ in encoder.terms}
    features = {name: pd.concat(tables) for name, tables in feature_tables.items()}
    features = {name: table[~table.index.duplicated()] for name, table in features.items()}

    if unknown := sorted(set(layers) - set(features)):
        valid_names = format_examples(features, 20)
        if len(unknown) == len(layers) or _has_misnamed_layer(unknown, layers, schemas):
            raise UserError(
                f"`new_layers`: the model has no layer {unknown[0]!r}; rename it to one of "
                f"{valid_names}, or remove it."
            )
        logger.warning(
            "The model uses the layers %s, and ignores %s.", valid_names, format_examples(unknown)
        )
    sources = {name: source for name, source in layers.items() if name in features}
    cohort, summary = build_prediction_cohort(subjects, sources, features, columns, gene_names)
    for name, _, count, reason in summary.dropped.query("what == 'samples'").to_numpy():
        logger.warning("Layer %r: %d samples are not scored (%s).", name, count, reason)
    parameters = PredictionParameters.model_validate(parameters)
    for schema in schemas:
        cohort = _add_ancestry_covariates(cohort, schema, parameters)
    return cohort


def _add_ancestry_covariates(
    cohort: Cohort, schema: CohortSchema, parameters: PredictionParameters
) -> Cohort:
    """Add ancestry principal components as covariates, after matching the schema's variants."""
    for name in schema.ancestry_variants.keys() & cohort.layers.keys():
        snps, layer = schema.ancestry_variants[name], cohort.layers[name]
        layer_schema = replace(schema.layers[name], features=snps)
        match = FeatureMatch.from_layer(layer_schema, layer, parameters)
        if not match.usable_mask.all():
            logger.warning(
                "Layer %r lacks %d of the %d SNPs of the principal components, which shrinks them "
                "towards the training mean.",
                *(name, (~match.usable_mask).sum(), len(snps)),
            )
        loadings = schema.ancestry_loadings[name]
        scores = compute_principal_components(match.align_layer(layer), loadings)
        covariates = cohort.covariates.assign(**scores.set_axis(cohort.subjects))
        cohort = replace(cohort, covariates=covariates)
    return cohort


def _has_misnamed_layer(
    unknown: list[str], layers: LayerSources, schemas: Sequence[CohortSchema]
) -> bool:
    """Return whether an unknown layer has the role of a missing layer of the first model."""
    missing_roles = {layer.role for name, layer in schemas[0].layers.items() if name not in layers}
    return any(layers[name].options.role in missing_roles for name in unknown)


@dataclass(frozen=True)
class PredictionResults:
    """Predictions for new subjects, with feature contributions and feature matching status."""

    subjects: pd.DataFrame
    """One row per subject.

    Columns are `subject`, `predicted` (NaN without a usable layer), `probability_<class>` for a
    multiclass outcome, `layers_used`, `features_matched`, `coverage` and `main_features`.
    """
    contributions: pd.DataFrame
    """`subject`, `rank`, `layer` ("" for a covariate), `feature` and the signed `contribution`."""
    features: pd.DataFrame
    """See `CohortAlignment.build_feature_table`."""


def predict_subjects(
    model: Predictor,
    cohort: Cohort,
    parameters: PredictionParameters | dict[str, Any] | None = None,
) -> PredictionResults:
    """Predict the outcome of new subjects, after aligning features and alleles to the model.

    Parameters
    ----------
    model : Predictor
        Fitted model.
    cohort : Cohort
        Subjects with any subset of the model's layers.
    parameters : PredictionParameters or dict, optional
        Feature matching and reporting options.

    Returns
    -------
    PredictionResults
        Predictions, feature matching status and largest contributions (none for a network).

    Raises
    ------
    UserError
        If a layer's role differs from the model's, or too few features match.

    Examples
    --------
    >>> import omicweave as ow
    >>> results = ow.predict_subjects(ow.load_model("results/model"), cohort)  # doctest: +SKIP
    >>> results.subjects[["subject", "predicted"]]  # doctest: +SKIP
    """
    parameters = PredictionParameters.model_validate(parameters)
    if not isinstance(model, Predictor):
        raise UserError(
            f"predict_subjects: a {type(model).__name__} predicts no outcome; for a sparse "
            "CCA estimator, pass its `model_` to `omicweave.predict.score_associations`."
        )
    _validate_cohort_type(cohort, "predict_subjects")
    schema = _get_schema(model)
    alignment = CohortAlignment.from_cohort(schema, cohort, parameters)
    for message in alignment.collect_warnings():
        logger.warning(message)
    tables, contributions = [], []
    for batch, coverage in alignment.iter_batches():
        is_scored = (coverage["layers_used"] != "").to_numpy()
        predicted = _build_prediction_columns(schema.outcome, model.predict_outcome(batch))
        predicted.loc[~is_scored] = np.nan
        tables.append(pd.concat([coverage[["subject"]], predicted, coverage.iloc[:, 1:]], axis=1))
        if parameters.main_features and is_scored.any() and _has_contributions(model):
            top_features = model.get_top_contributions(
                batch.take(is_scored), parameters.main_features
            )
            contributions.append(top_features)
    table = pd.concat(tables, ignore_index=True)
    contributions = contributions or [pd.DataFrame(columns=CONTRIBUTION_COLUMNS)]
    top_features = pd.concat(contributions, ignore_index=True)
    formatted = table["subject"].map(_format_contributions(top_features))
    table["main_features"] = formatted.astype(object).fillna("")
    return PredictionResults(table, top_features, alignment.build_feature_table())


def score_associations(
    model: AssociationModel,
    cohort: Cohort,
    parameters: PredictionParameters | dict[str, Any] | None = None,
) -> pd.DataFrame:
    """Compute MA-CBxDP's canonical variates and cooperative score for new subjects.

    Parameters
    ----------
    model : AssociationModel
        Fitted model.
    cohort : Cohort
        New subjects, aligned as in `predict_subjects`.
    parameters : PredictionParameters or dict, optional
        Feature matching and reporting options.

    Returns
    -------
    DataFrame
        One row per subject, with its feature coverage and scores.
    """
    _validate_cohort_type(cohort, "score_associations")
    schema = model.schema_
    parameters = PredictionParameters.model_validate(parameters)
    alignment = CohortAlignment.from_cohort(schema, cohort, parameters)
    messages = alignment.collect_warnings()
    messages += detect_table_drift("exposures", schema.exposure_encoder, cohort.exposures)
    for message in messages:
        logger.warning("MA-CBxDP. %s", message)
    tables = [
        pd.concat([coverage, model.transform(batch).reset_index(drop=True)], axis=1)
        for batch, coverage in alignment.iter_batches()
    ]
    return pd.concat(tables, ignore_index=True)


def _validate_cohort_type(cohort: object, function_name: str) -> None:
    if not isinstance(cohort, Cohort):
        raise UserError(
            f"{function_name}: expected a Cohort as `cohort`, got {type(cohort).__name__}; "
            "build one with cohort_from_frames."
        )


def _get_schema(model: Predictor | AssociationModel) -> CohortSchema:
    if model.schema_ is None:
        raise UserError(
            f"This {type(model).__name__} has no feature schema to align new subjects with; fit it "
            "on a Cohort, or call its `predict` method."
        )
    return model.schema_


def _has_contributions(model: Predictor) -> TypeGuard[TunedPredictor]:
    return isinstance(model, TunedPredictor) and hasattr(model, "model_")


def _build_prediction_columns(outcome: Outcome | None, predicted: np.ndarray) -> pd.DataFrame:
    if outcome is None or outcome.kind != "multiclass":
        return pd.DataFrame({"predicted": predicted[:, 0].astype(float)})
    table = pd.DataFrame(predicted.astype(float), columns=list(outcome.classes))
    labels = table.idxmax(axis=1).rename("predicted")
    return pd.concat([labels, table.add_prefix("probability_")], axis=1)


def _format_contributions(top_features: pd.DataFrame) -> dict[str, str]:
    """Format each subject's contributions as one string: "rna:APOE (+0.31); age (-0.12)"."""
    labels: dict[str, list[str]] = {}
    rows = top_features[["subject", "layer", "feature", "contribution"]].to_numpy()
    for subject, layer, feature, value in rows:
        name = f"{layer}:{feature}" if layer else feature
        labels.setdefault(subject, []).append(f"{name} ({value:+.2g})")
    return {subject: "; ".join(items) for subject, items in labels.items()}


def score_files(
    model: Predictor | Skipped,
    macbxdp_model: AssociationModel | BaseSparseCCA | Skipped,
    layers: LayerSources,
    subjects: SubjectSource | None,
    gene_names: GeneSymbolResolver | None,
    parameters: PredictionParameters,
) -> list[pd.DataFrame | Skipped]:
    """Read the files of new subjects, and apply the available models.

    Parameters
    ----------
    model : Predictor or Skipped
        Outcome model.
    macbxdp_model : AssociationModel, BaseSparseCCA or Skipped
        Association model.
    layers, subjects, gene_names, parameters
        See `read_new_subjects`.

    Returns
    -------
    list of DataFrame or Skipped
        The three tables of `PredictionResults`, then the output of `score_associations`.

    Raises
    ------
    UserError
        If both models are skipped, or a model has the wrong type.
    """
    if isinstance(macbxdp_model, BaseSparseCCA):
        macbxdp_model = macbxdp_model.model_
    entries = {"model": (model, Predictor), "macbxdp_model": (macbxdp_model, AssociationModel)}
    for entry, (actual, expected_type) in entries.items():
        if not isinstance(actual, expected_type | Skipped):
            raise UserError(
                f"`{entry}` has the wrong model type ({type(actual).__name__}); set its filepath "
                f"to a copy of results/{entry}."
            )
    schemas = [_get_schema(m) for m in (model, macbxdp_model) if not isinstance(m, Skipped)]
    if isinstance(model, Skipped) and not schemas:
        raise UserError(
            f"There is no model to score with. {model.reason} Run `kedro run` with weave, or add "
            "`model: {filepath: <a copy of results/model>}` to the catalog."
        )
    cohort = read_new_subjects(schemas, layers, subjects, gene_names, parameters)

    tables: list[pd.DataFrame | Skipped]
    if isinstance(model, Skipped):
        logger.warning("Only MA-CBxDP is applied, so there are no predictions. %s", model.reason)
        tables = [model] * 3
    else:
        result = predict_subjects(model, cohort, parameters)
        tables = [result.subjects, result.contributions, result.features]
        count = result.subjects["predicted"].notna().sum()
        logger.info("Scored %d of %d new subjects: see new_predictions.csv.", count, len(cohort))
    if isinstance(macbxdp_model, Skipped):
        return [*tables, macbxdp_model]
    try:
        return [*tables, score_associations(macbxdp_model, cohort, parameters)]
    except LowCoverageError as error:
        if isinstance(model, Skipped):
            raise
        logger.warning("MA-CBxDP is not applied. %s", error)  # its features may be the missing ones
        return [*tables, Skipped(str(error))]
