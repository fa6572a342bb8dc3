"""Assembly of a cohort and its splits from a subject table and layer sources."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.splitting import Split
from omicweave.io.assays.anndata import AnnotatedData, is_annotated_data
from omicweave.io.raw_layer import RawLayer
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.parameters.catalog_options import LayerOptions, SubjectOptions
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.preprocessing.ingestion.cell_values import canonicalize_labels
from omicweave.preprocessing.ingestion.folds import (
    fit_fold_filters,
    get_training_mask,
    make_predefined_splits,
    make_stratified_splits,
)
from omicweave.preprocessing.ingestion.identifiers import (
    IdentifierIndex,
    SampleSubjectMapper,
    argsort_natural,
    get_tcga_participant_id,
    make_fuzzy_key,
)
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog, IngestionSummary
from omicweave.preprocessing.ingestion.layer_builder import LayerBuilder
from omicweave.preprocessing.ingestion.measurements import validate_inferred_scale
from omicweave.preprocessing.ingestion.outcome import read_outcome
from omicweave.preprocessing.ingestion.principal_components import (
    compute_principal_components,
    fit_pca_loadings,
    select_pca_layer,
)
from omicweave.preprocessing.ingestion.sources import DataSource, FileOrLoader, SubjectSource
from omicweave.preprocessing.ingestion.subject_table import SubjectTable, read_subject_table

FOLD_COLUMN_PARAMETER_KEY = "evaluation.fold_column"

LayerSources = Mapping[str, DataSource[LayerOptions]]

type TableLike = pd.DataFrame | AnnotatedData | str | Path
type RoleOrKeys = str | Mapping[str, Any]


@dataclass(frozen=True)
class IngestionState:
    """A cohort between the steps of ingestion. `finalize_cohort` raises the errors in `log`."""

    cohort: Cohort
    table: SubjectTable
    sources: LayerSources
    log: IngestionLog
    splits: list[Split] = field(default_factory=list)


def build_cohort(
    subjects: SubjectSource,
    layers: LayerSources,
    study: StudyParameters,
    parameters: IngestionParameters,
    gene_names: GeneSymbolResolver | None = None,
) -> tuple[Cohort, IngestionSummary]:
    """Read, validate and assemble a cohort.

    Parameters
    ----------
    subjects : SubjectSource
        Subject table.
    layers : LayerSources
        Data source of each layer, by layer name.
    study : StudyParameters
        Outcome, covariate, exposure and group columns.
    parameters : IngestionParameters
        Quality control and PCA parameters.
    gene_names : GeneSymbolResolver or None, default=None
        Resolver of gene identifiers to current symbols.

    Returns
    -------
    cohort : Cohort
        The subjects that have at least one layer.
    ingestion_summary : IngestionSummary
        Counts of the data read and excluded.

    Raises
    ------
    UserError
        If the inputs are invalid. One exception lists all errors.
    """
    state = assemble_cohort(subjects, layers, study, parameters, gene_names)
    return state.cohort, state.log.build_summary()


def add_splits(
    state: IngestionState, folds: int, repeats: int, fold_column: str | None, seed: int
) -> IngestionState:
    """Add stratified group k-fold splits to `state`, or the splits that `fold_column` defines."""
    cohort, table, ingestion_log, splits = state.cohort, state.table, state.log, []
    with ingestion_log.collect_errors():
        if fold_column is not None:
            labels = table.parse_labels(fold_column, FOLD_COLUMN_PARAMETER_KEY)
            location = table.format_error_location(fold_column)
            splits = make_predefined_splits(cohort, labels, location)
            if repeats > 1:
                ingestion_log.warn("`evaluation.repeats` has no effect with a `fold_column`.")
            if unassigned_count := (labels == "").sum():
                ingestion_log.warn(f"{location}: {unassigned_count} subjects are in no fold.")
        else:
            splits = make_stratified_splits(cohort, folds, repeats, seed)
    return replace(state, splits=splits)


def add_fold_filters(state: IngestionState) -> IngestionState:
    """Fit feature filters, counted alleles and PCA on each training set of `state`."""
    if len(state.splits) > 1:  # the cohort's own filters are fitted on a fixed training set
        with state.log.collect_errors():
            return replace(state, splits=fit_fold_filters(state.cohort, state.splits))
    return state


def finalize_cohort(state: IngestionState) -> tuple[Cohort, list[Split], IngestionSummary]:
    """Return the cohort, its splits and its summary, or raise the errors of all steps at once."""
    for name, layer in state.cohort.layers.items():
        if state.sources[name].options.log is None:
            with state.log.collect_errors():
                validate_inferred_scale(layer, state.splits, name)
    return state.cohort, state.splits, state.log.build_summary()


def assemble_cohort(
    subjects: SubjectSource,
    sources: LayerSources,
    study: StudyParameters,
    parameters: IngestionParameters,
    gene_names: GeneSymbolResolver | None,
    fold_column: str | None = None,
) -> IngestionState:
    """Read and align the readable part of the cohort, collecting the errors in its log."""
    ingestion_log = IngestionLog()
    table = read_subject_table(subjects, ingestion_log)
    design_keys = [study.group, fold_column, *(study.outcome.columns if study.outcome else [])]
    design_columns = list(filter(None, design_keys))
    builder, layers = LayerBuilder(table, gene_names, ingestion_log), {}
    training_mask = np.ones(len(table.ids), bool)
    if fold_column is not None and len(table.raw_table.find_columns(fold_column)) == 1:
        fold_labels = table.parse_labels(fold_column, FOLD_COLUMN_PARAMETER_KEY)
        training_mask = get_training_mask(fold_labels)
    for name in sorted(sources, key=lambda name: (sources[name].options.role != "gene", name)):
        with ingestion_log.collect_errors():
            layers[name] = builder.build_training_layer(
                sources[name], parameters, design_columns, training_mask
            )
    if len(layers) == len(sources):
        has_data = np.any([layer.observed_mask for layer in layers.values()], axis=0)
        ingestion_log.record_dropped(
            "subjects", "subjects", (~has_data).sum(), "missing from all layers"
        )
        table, training_mask = table.take(has_data), training_mask[has_data]
        layers = {name: layer.take(has_data) for name, layer in layers.items()}

    outcome, groups = None, np.arange(len(table.ids))
    with ingestion_log.collect_errors():
        outcome = read_outcome(table, study.outcome) if study.outcome else None
    with ingestion_log.collect_errors():
        groups = _encode_groups(table, study.group) if study.group else groups
    covariates, exposures, scores = (
        _parse_variables(table, study, key) for key in ("covariates", "exposures", "scores")
    )
    if parameters.principal_components and len(layers) == len(sources):
        with ingestion_log.collect_errors():
            name = select_pca_layer(layers)
            training_layer = layers[name].take(training_mask)
            loadings = fit_pca_loadings(training_layer, parameters.principal_components)
            layers[name] = replace(layers[name], loadings=loadings)
            components = compute_principal_components(layers[name], loadings)
            covariates = covariates.assign(**components)
    ids = pd.Index(table.ids)
    covariates.index = exposures.index = scores.index = ids
    cohort = Cohort(ids, layers, outcome, covariates, exposures, scores, groups)
    return IngestionState(
        replace(cohort, name=study.name or cohort.name, simulated=study.simulated),
        table,
        sources,
        ingestion_log,
    )


def _encode_groups(table: SubjectTable, column: str) -> np.ndarray:
    """Encode group labels as integers; a subject without a label forms a singleton group."""
    groups = pd.factorize(labels := table.parse_labels(column, "study.group"))[0]
    return pd.factorize(np.where(labels == "", -1 - np.arange(len(groups)), groups))[0]


def _parse_variables(table: SubjectTable, study: StudyParameters, key: str) -> pd.DataFrame:
    frame, parameter_key = pd.DataFrame(index=range(len(table.ids))), f"study.{key}"
    outcome_columns = study.outcome.columns if study.outcome and key != "scores" else []
    for column in getattr(study, key):
        location = table.format_error_location(column)
        with table.ingestion_log.collect_errors():
            if column.casefold() in map(str.casefold, outcome_columns):
                raise UserError(f"{parameter_key}: {column!r} is the outcome; remove it.")
            if key == "scores":
                frame[column] = table.parse_numeric(column, parameter_key)
            else:
                is_categorical = column in study.categorical
                frame[column] = table.parse_variable(column, parameter_key, is_categorical)
            if frame[column].isna().all():
                raise UserError(f"{location}: it has no values; remove it from `{parameter_key}`.")
            if frame[column].nunique() == 1:
                table.ingestion_log.warn(f"{location}: the column is constant.")
    return frame


def cohort_from_frames(
    subjects: TableLike,
    layers: Mapping[str, tuple[TableLike, RoleOrKeys] | RoleOrKeys],
    *,
    ingestion: IngestionParameters | dict[str, Any] | None = None,
    gene_names: GeneSymbolResolver | None = None,
    **study: Any,
) -> Cohort:
    """Build a cohort from data frames, AnnData, MuData or files, validated as in `kedro run`.

    Parameters
    ----------
    subjects : DataFrame, AnnData, MuData, str or Path
        Subject table, with IDs in its index or first column. For an AnnData or MuData, its `obs`.
    layers : mapping
        By layer name, a pair of the data (of any type that `subjects` takes) and either its role
        or a mapping of its catalog keys. If `subjects` is an AnnData or MuData, the role or keys
        alone select its `X`, or its modality of that name. A subject that is absent from the data
        lacks the layer.
    ingestion : IngestionParameters, dict or None, default=None
        Quality control and PCA parameters. None selects the defaults.
    gene_names : GeneSymbolResolver or None, default=None
        Resolver of gene identifiers to current symbols.
    **study
        Keys of the `study` parameter section, such as `outcome` and `covariates`.

    Returns
    -------
    Cohort
        The subjects that have at least one layer, sorted by ID.

    Raises
    ------
    UserError
        If the tables are invalid. One exception lists all errors.

    Examples
    --------
    >>> import pandas as pd
    >>> from omicweave import cohort_from_frames
    >>> ids = ["S1", "S2", "S3", "S4"]
    >>> clinical = pd.DataFrame({"status": ["case", "control"] * 2}, index=ids)
    >>> rna = pd.DataFrame({"APOE": [0.1, 1.2, 0.4, 2.0], "APP": [1.5, 0.2, 0.9, 0.3]}, index=ids)
    >>> cohort = cohort_from_frames(clinical, {"rna": (rna, "gene")}, outcome="status")
    >>> len(cohort)
    4

    From a MuData with the modalities `rna` and `protein`:

    >>> roles = {"rna": "gene", "protein": "protein"}
    >>> cohort = cohort_from_frames(mdata, roles, outcome="status")  # doctest: +SKIP
    """
    if not isinstance(layers, Mapping) or not layers:
        raise UserError("layers: expected a non-empty dict, such as {'rna': (rna, 'gene')}.")
    inputs, subject_part = {}, _to_file_or_loader("subjects", subjects)
    for name, layer in layers.items():
        match layer:
            case (data, str() | Mapping() as keys):
                part = _to_file_or_loader(f"layers[{name!r}]", data)
            case str() | Mapping() as keys if is_annotated_data(subject_part):
                part = subject_part
            case _:
                raise UserError(f"layers[{name!r}]: expected (data, role), such as (rna, 'gene').")
        try:
            options = LayerOptions.model_validate({"role": keys} if isinstance(keys, str) else keys)
        except UserError as error:
            raise UserError(f"layers[{name!r}]: {error}") from None
        inputs[name] = DataSource(name, [part], options)
    table = DataSource("subjects", [subject_part], SubjectOptions())
    parameters = IngestionParameters.model_validate(ingestion)
    state = assemble_cohort(table, inputs, StudyParameters(**study), parameters, gene_names)
    state.log.build_summary()  # raises the collected errors
    is_reindexed = not np.array_equal(state.table.source_rows, np.arange(len(state.cohort)))
    return replace(state.cohort, is_reindexed=is_reindexed)


def _to_file_or_loader(argument: str, data: object) -> FileOrLoader:
    if isinstance(data, pd.DataFrame):
        return data.copy
    if isinstance(data, AnnotatedData):
        return data
    if isinstance(data, str | PathLike):
        return fspath(data)
    raise UserError(
        f"{argument}: got {type(data).__name__}; pass a pandas DataFrame, an AnnData, a MuData or "
        "a path."
    )


def build_prediction_cohort(
    subjects: SubjectSource | None,
    layers: LayerSources,
    training_features: Mapping[str, pd.DataFrame],
    columns: Mapping[str, list[str] | None],
    gene_names: GeneSymbolResolver | None = None,
) -> tuple[Cohort, IngestionSummary]:
    """Read new subjects as the training subjects were read, but without feature filters.

    Parameters
    ----------
    subjects : SubjectSource or None
        Subject table. If None, the subject IDs are taken from the layers.
    layers : LayerSources
        Data source of each layer, by layer name.
    training_features : Mapping[str, DataFrame]
        Training feature annotations, by layer name.
    columns : Mapping[str, list[str] or None]
        Training levels of each covariate and exposure; None for a numeric column.
    gene_names : GeneSymbolResolver or None, default=None
        Resolver of gene identifiers to current symbols.

    Returns
    -------
    cohort : Cohort
        The new subjects, without an outcome.
    ingestion_summary : IngestionSummary
        Counts of the data read and excluded.

    Raises
    ------
    UserError
        If the inputs are invalid. One exception lists all errors.
    """
    ingestion_log = IngestionLog()
    table = None if subjects is None else read_subject_table(subjects, ingestion_log)
    builder, raw_layers, aligned = LayerBuilder(table, gene_names, ingestion_log), {}, {}
    features = {name: training_features.get(name, pd.DataFrame()) for name in layers}
    for name in sorted(layers):
        with ingestion_log.collect_errors():
            raw_layers[name] = builder.read(layers[name], features[name].index)
    ids = table.ids if table else _collect_subject_ids(list(raw_layers.values()))
    variables = pd.DataFrame(index=range(len(ids)))
    for name, (raw_layer, mapper) in raw_layers.items():
        mapper = mapper if table else replace(mapper, subject_index=IdentifierIndex(ids))
        with ingestion_log.collect_errors():
            aligned[name] = builder.build_prediction_layer(name, raw_layer, mapper, features[name])
    for column, levels in columns.items():
        if table and table.raw_table.find_columns(column):
            with ingestion_log.collect_errors():
                variables[column] = _parse_prediction_variable(table, column, levels)
    summary = ingestion_log.build_summary()
    variables = variables.set_axis(pd.Index(ids))
    return Cohort(variables.index, aligned, None, variables, variables, name="new"), summary


def _parse_prediction_variable(
    table: SubjectTable, column: str, levels: list[str] | None
) -> np.ndarray:
    if levels is None:
        return table.parse_numeric(column, "new_subjects")
    cells = canonicalize_labels(table.parse_labels(column, "new_subjects"), levels)
    if unseen_levels := sorted(set(cells) - {"", *levels}):
        location = table.format_error_location(column)
        table.ingestion_log.warn(
            f"{location}: the training levels are {levels}; {unseen_levels[:5]} become missing."
        )
    return np.array([cell if cell in levels else None for cell in cells], object)


def _collect_subject_ids(raw_layers: list[tuple[RawLayer, SampleSubjectMapper]]) -> np.ndarray:
    """Collect the subject IDs of all layers, each in the spelling of its first layer."""
    subjects: list[str] = []
    for raw_layer, sample_mapper in raw_layers:
        ids = sample_mapper.get_subject_ids(raw_layer.samples)
        participant_ids = [get_tcga_participant_id(name) for name in ids if name]
        indices = IdentifierIndex(subjects).get_indexer(participant_ids)
        new_ids = {make_fuzzy_key(name): name for name in compress(participant_ids, indices < 0)}
        subjects += new_ids.values()
    return np.array(subjects, object)[argsort_natural(subjects)]
