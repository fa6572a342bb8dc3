"""Reading of measurement tables with subjects in rows or in columns."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.io.raw_layer import RawLayer, validate_matrix_size
from omicweave.io.references.gene_names import SYMBOL_COLUMN_PATTERN, strip_ensembl_version
from omicweave.io.tables.raw_table import RawTable, is_total_label
from omicweave.preprocessing.ingestion.cell_values import match_labels
from omicweave.preprocessing.ingestion.features import select_feature_mask
from omicweave.preprocessing.ingestion.identifiers import SampleSubjectMapper
from omicweave.preprocessing.ingestion.ingestion_summary import IngestionLog
from omicweave.preprocessing.ingestion.subject_table import (
    find_id_column_after_row_numbers,
    is_row_number_column,
)

MAX_ID_SEARCH_COLUMNS = 6

_ID_PATTERN = re.compile(
    r"(.*[ ._])?(id|barcode)|(r|f|i|pt|proj)id|(sample|subject|patient)(id)?", re.I
)
_SAMPLE_ANNOTATION_PATTERN = re.compile(
    rf"{_ID_PATTERN.pattern}|batch|plate|well|visit|viscode\d?|iscontrol", re.I
)
_FEATURE_ANNOTATION_PATTERN = re.compile(
    r"(entrez|gene|ensembl)([ ._]?gene)?[ ._]?id|entrez|chr(om(osome)?)?|start|end|length", re.I
)
_SUMMARY_COUNTER_PATTERN = re.compile(r"__\w+|N_(unmapped|multimapping|noFeature|ambiguous)", re.I)


@dataclass(frozen=True)
class MatrixReader:
    """Converter of a table in either orientation to a matrix of samples by features.

    Attributes
    ----------
    layer_name : str
        Layer name, for messages and exclusion counts.
    sample_mapper : SampleSubjectMapper
        Mapping from sample names to subjects.
    ingestion_log : IngestionLog
        Log that receives exclusion counts and warnings.
    id_column_name : str or None
        Name of the subject table column to which the layer's IDs refer.
    expected_features : Collection[str]
        Feature names that determine the orientation if there is no subject table.
    """

    layer_name: str
    sample_mapper: SampleSubjectMapper
    ingestion_log: IngestionLog
    id_column_name: str | None = None
    expected_features: Collection[str] = ()

    def read(self, table: RawTable) -> RawLayer:
        """Convert `table` to samples by features, excluding annotations and totals."""
        orientation = self.sample_mapper.options.subjects_in or self._detect_orientation(table)
        if orientation == "rows":
            return self._read_subject_rows(table)
        return self._read_subject_columns(table)

    def find_sample_column(self, table: RawTable) -> int:
        """Return the index of the `id` column, or else of the best match to the subject IDs."""
        if self.sample_mapper.options.id:
            return table.get_column_index(self.sample_mapper.options.id, "id")
        column_count = len(table.columns)
        id_columns = table.find_columns(self.id_column_name or "IID") + table.find_columns("IID")
        # Row numbers can match numeric IDs spuriously.
        start = find_id_column_after_row_numbers(table)
        if self.sample_mapper.subject_index is None:
            if id_columns or not self._count_features([table.columns[start]]):
                return id_columns[0] if id_columns else start
            is_feature = [self._count_features([name]) for name in table.columns]
            non_features = [j for j in range(start, column_count) if not is_feature[j]]
            candidates = [j for j in non_features if _is_label_column(table, j)]
            if len(candidates) != 1:
                raise UserError(
                    f"{table.name}: it starts with a feature; set `id` to the subject ID column."
                )
            return candidates[0]
        candidates = [*range(start + 1, min(column_count, MAX_ID_SEARCH_COLUMNS)), column_count - 1]
        weights = {start: 0.25 if is_row_number_column(table, start) else 1.0}
        weights |= {j: 1.0 for j in candidates if _is_label_column(table, j)}
        weights |= dict.fromkeys(id_columns, 2.0)
        scores = {j: w * self._count_subjects(table.get_text_column(j)) for j, w in weights.items()}
        return max(scores, key=scores.__getitem__)

    @cached_property
    def _expected_keys(self) -> set[str]:
        return {strip_ensembl_version(name.upper()) for name in self.expected_features}

    def _count_features(self, names: Iterable[str]) -> int:
        """Count the unique `names` that are in `expected_features`."""
        return len(self._expected_keys & {strip_ensembl_version(name.upper()) for name in names})

    def _count_subjects(self, samples: Collection[str]) -> int:
        """Count the unique `samples` that map to a subject."""
        indices = self.sample_mapper.get_subject_indices(list(dict.fromkeys(samples)))
        return int((indices >= 0).sum())

    def _detect_orientation(self, table: RawTable) -> str:
        header = table.columns[1:]
        if self.sample_mapper.subject_index is None:
            first_columns = map(table.get_text_column, range(min(2, len(table.columns))))
            column_count = max(map(self._count_features, first_columns))
            return "columns" if column_count > self._count_features(header) else "rows"
        index = self.find_sample_column(table)
        cells = table.get_text_column(index)
        row_match_rate = self._count_subjects(cells) / len(set(cells))
        header_match_rate = self._count_subjects(header) / max(1, len(header))
        if not row_match_rate and not header_match_rate:
            details = f"column {table.columns[index]!r} has {format_examples(cells)}"
            details += f"; the header has {format_examples(header)}"
            raise make_id_mismatch_error(table.name, details, self.sample_mapper)
        has_id_name = table.columns[index] == (self.id_column_name or None)
        if min(row_match_rate, header_match_rate) > 0.5 and not has_id_name:
            raise UserError(
                f"{table.name}: both its rows and its columns match the subject IDs; set "
                "`subjects_in` to rows or columns."
            )
        return "rows" if row_match_rate >= header_match_rate or row_match_rate > 0.5 else "columns"

    def _read_subject_rows(self, table: RawTable) -> RawLayer:
        options, id_column = self.sample_mapper.options, self.find_sample_column(table)
        samples = table.get_text_column(id_column)
        option_names = [*options.where, options.order_by or ""]
        option_columns = [j for name in option_names for j in table.find_columns(name)]
        skipped = {id_column, *(j for j in range(id_column) if is_row_number_column(table, j))}
        indices = np.setdiff1d(np.flatnonzero(list(map(bool, table.columns))), list(skipped))
        names = np.array(table.columns, object)[indices]
        keep_mask = select_feature_mask(
            table.name, names, options, self.layer_name, self.ingestion_log
        )
        if options.columns is None:
            is_annotation = np.isin(indices, option_columns) | is_total_label(names)
            is_annotation |= np.fromiter(map(_SAMPLE_ANNOTATION_PATTERN.fullmatch, names), bool)
            is_annotation &= keep_mask
            self._record_annotations(table, names[is_annotation])
            keep_mask &= ~is_annotation
        unnamed = [j for j in table.find_columns("") if j != id_column]
        unnamed_count = sum(not is_row_number_column(table, j) for j in unnamed)
        self.ingestion_log.record_dropped(
            self.layer_name, "features", unnamed_count, "missing feature name"
        )
        indices, names = indices[keep_mask], names[keep_mask]
        samples = np.where(is_total_label(samples), "", samples)
        matched = self.sample_mapper.get_subject_indices(samples) >= 0
        values, is_text = self._parse_values(table, indices)
        if len(indices) and is_text[0].all() and not matched[0]:
            is_id_header = _ID_PATTERN.fullmatch(samples[0]) or samples[0] == self.id_column_name
            if options.skip is None and is_id_header:
                raise UserError(
                    f"{table.name}: expected 1 header row, got 2; set `skip` to the number of "
                    "lines above the row of feature names."
                )
            self.ingestion_log.warn(
                f"{table.name}: a row of text below the header is ignored. If that is the header, "
                "set `skip` to the number of lines above it."
            )
        is_text &= matched[:, None]
        is_textual = np.asarray(is_text.any(axis=0))
        is_textual[is_textual] = np.isnan(values[np.ix_(matched, is_textual)]).all(axis=0)
        if is_textual.all() and len(indices):
            raise table.make_non_numeric_error(int(is_text[:, 0].argmax()), indices[0])
        for j in np.flatnonzero(is_textual):  # numbers in another locale are not annotations
            is_textual[j] = not any(map(_is_numeral, table.get_text_column(indices[j])[matched]))
        _validate_numeric(table, is_text & ~is_textual, indices, samples)
        self._record_annotations(table, names[is_textual])
        features = pd.DataFrame(index=pd.Index(names[~is_textual]))
        values = values[:, ~is_textual] if is_textual.any() else values
        return RawLayer(table.name, samples, features, values)

    def _read_subject_columns(self, table: RawTable) -> RawLayer:
        options = self.sample_mapper.options
        id_column = (
            table.get_column_index(options.id, "id") if options.id else _find_feature_column(table)
        )
        names = table.get_text_column(id_column)
        keep_mask = names != ""
        unnamed_count = (~keep_mask).sum()
        self.ingestion_log.record_dropped(
            self.layer_name, "features", unnamed_count, "missing feature name"
        )
        keep_mask[keep_mask] = select_feature_mask(
            table.name, names[keep_mask], options, self.layer_name, self.ingestion_log
        )
        if options.columns is None:
            is_counter = [bool(_SUMMARY_COUNTER_PATTERN.fullmatch(name)) for name in names]
            is_annotation = keep_mask & (is_total_label(names) | is_counter)
            self._record_annotations(table, names[is_annotation])
            keep_mask &= ~is_annotation
        if not keep_mask.all():
            table, names = table.take(keep_mask), names[keep_mask]
        header = np.array(table.columns, object)
        is_sample = np.array([not _FEATURE_ANNOTATION_PATTERN.fullmatch(name) for name in header])
        is_sample &= ~is_total_label(header)
        is_sample[[id_column, *table.find_columns("")]] = False
        indices = np.flatnonzero(is_sample)
        values, is_text = self._parse_values(table, indices)
        is_textual = is_text.any(axis=0) & np.isnan(values).all(axis=0)
        matched = self.sample_mapper.get_subject_indices(header[indices]) >= 0
        if self.sample_mapper.subject_index is None:
            matched &= ~is_textual
        _validate_numeric(table, is_text & matched, indices, names)
        features = pd.DataFrame(index=pd.Index(names))
        for j, heading in enumerate(header):
            is_symbol = SYMBOL_COLUMN_PATTERN.fullmatch(heading) or heading.lower() == "gene"
            is_gct = (table.columns[0], heading) == ("Name", "Description")
            if j != id_column and (is_symbol or is_gct) and "gene" not in features:
                features["gene"] = table.get_text_column(j)
        values = values[:, ~is_textual] if is_textual.any() else values
        return RawLayer(table.name, header[indices[~is_textual]], features, values.T)

    def _parse_values(self, table: RawTable, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        validate_matrix_size(table.name, len(table), len(indices))
        values, is_text = table.parse_numeric_columns(indices.tolist(), np.float32)
        if codes := self.sample_mapper.options.missing:
            for j in np.flatnonzero(is_text.any(axis=0)):
                is_text[:, j] &= ~match_labels(table.get_text_column(indices[j]), codes)
        return values, is_text

    def _record_annotations(self, table: RawTable, names: np.ndarray) -> None:
        reason = "annotation or summary total"
        self.ingestion_log.record_dropped(self.layer_name, "features", len(names), reason)
        if len(names):
            self.ingestion_log.warn(
                f"{table.name}: {format_examples(names, 6)} treated as annotations or totals, and "
                f"excluded from layer {self.layer_name!r}. To include numeric ones, list the "
                "features in `columns`."
            )


def make_id_mismatch_error(
    file_name: str, details: str, sample_mapper: SampleSubjectMapper
) -> UserError:
    """Make the error for a file without matching IDs; `details` describes its IDs."""
    subjects = sample_mapper.subject_index.identifiers if sample_mapper.subject_index else []
    return UserError(
        f"{file_name}: 0 of its IDs match the {len(subjects)} subjects ({details}; the subject "
        f"table has {format_examples(subjects)}); set `id`, an `id_pattern` that extracts the "
        "subject ID, or a `samples` table."
    )


def _is_label_column(table: RawTable, index: int) -> bool:
    has_id_name = _ID_PATTERN.fullmatch(table.columns[index])
    return bool(has_id_name or table.parse_numeric_columns([index])[1].any())


def _find_feature_column(table: RawTable) -> int:
    """Return 0, unless that column holds row numbers or a sample and another holds names."""
    first_heading = table.columns[0]
    if _is_label_column(table, 0) or _FEATURE_ANNOTATION_PATTERN.fullmatch(first_heading):
        return 0
    last_column = [len(table.columns) - 1] if first_heading else []
    candidates = [1] if is_row_number_column(table, 0) else last_column
    return next((j for j in candidates if table.parse_numeric_columns([j])[1].mean() > 0.9), 0)


def _is_numeral(cell: str) -> bool:
    return re.fullmatch(r"[+-]?\d+[.,]\d+([eE][+-]?\d+)?", cell) is not None


def _validate_numeric(
    table: RawTable, is_text: np.ndarray, indices: np.ndarray, row_labels: np.ndarray
) -> None:
    if is_text.any():
        row, column = np.argwhere(is_text)[0]
        raise table.make_non_numeric_error(row, indices[column], row_labels[row])
