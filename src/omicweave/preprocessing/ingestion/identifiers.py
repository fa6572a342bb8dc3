"""Normalization and matching of sample and subject identifiers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicweave.core.errors import UserError
from omicweave.io.tables.reader import read_table
from omicweave.parameters.catalog_options import LayerOptions, SampleTableOptions
from omicweave.preprocessing.ingestion.cell_values import filter_rows

_TCGA_BARCODE = re.compile(r"(tcga[-._]\w\w[-._][^\W_]{4})(?:[-._](\d\d)[a-z]?(?:[-._].*)?)?", re.I)
_BARCODE_LENGTHS = (16, 15, 12)  # the vial, the sample and the participant
_FIRST_NORMAL_TYPE = 10
_FAMILY_PREFIX_PATTERN = re.compile(r"^0_|^(.+)_(?=\1$)")  # PLINK exports samples as FID_IID
_PUNCTUATION = str.maketrans("._ ", "---")


def make_exact_key(identifier: str) -> str:
    """Normalize the Unicode form, case and surrounding whitespace of an ID."""
    return unicodedata.normalize("NFKC", identifier).strip().casefold()


def make_fuzzy_key(identifier: str) -> str:
    """Make a key invariant to conversion by spreadsheets (007 to 7.0) and R (7-A to X7.A)."""
    key = re.sub(r"^x(?=\d)", "", make_exact_key(identifier))
    number = re.fullmatch(r"0*(\d+)(\.0+)?", key)
    return number[1] if number else key.translate(_PUNCTUATION)


def argsort_natural(names: Iterable[str]) -> np.ndarray:
    """Return the indices that sort `names` in natural order (S2 before S10)."""
    keys = [
        (re.sub(r"\d+", lambda number: number[0].zfill(24), make_fuzzy_key(name)), name)
        for name in names
    ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def extract_identifiers(identifiers: Iterable[str], pattern: str | None) -> np.ndarray:
    """Extract a substring from each ID with a case-insensitive regular expression.

    Parameters
    ----------
    identifiers : Iterable[str]
        Input IDs.
    pattern : str or None
        Regular expression whose first group, or else whose match, is extracted. None selects the
        entire ID.

    Returns
    -------
    ndarray
        The stripped substrings; "" where `pattern` does not match.
    """
    if pattern is not None:
        matches = (re.search(pattern, identifier, re.I) for identifier in identifiers)
        identifiers = (match[min(match.re.groups, 1)] or "" if match else "" for match in matches)
    return np.array([identifier.strip() for identifier in identifiers], object)


class IdentifierIndex:
    """Index of `identifiers` that accepts a fuzzy match only if it is unambiguous."""

    def __init__(self, identifiers: Iterable[str]) -> None:
        self.identifiers = list(identifiers)
        self._exact = {make_exact_key(name): i for i, name in enumerate(self.identifiers) if name}
        fuzzy_keys = [(make_fuzzy_key(key), index) for key, index in self._exact.items()]
        counts = Counter(key for key, _ in fuzzy_keys)
        self._fuzzy = {key: index for key, index in fuzzy_keys if counts[key] == 1}

    def get_indexer(self, identifiers: Iterable[str]) -> np.ndarray:
        """Return the index of each ID, or -1 if it has no match."""
        keys = [make_exact_key(identifier) for identifier in identifiers]
        indices = [self._exact.get(key, -1) for key in keys]
        exact_indices = set(indices)
        for i, key in enumerate(keys):
            if indices[i] < 0 and key:
                key = make_fuzzy_key(_FAMILY_PREFIX_PATTERN.sub("", key))
                prefixes = (
                    [key[:n] for n in _BARCODE_LENGTHS] if _TCGA_BARCODE.fullmatch(key) else []
                )
                index = next((self._fuzzy[k] for k in [key, *prefixes] if k in self._fuzzy), -1)
                indices[i] = -1 if index in exact_indices and not prefixes else index
        return np.array(indices, np.int64)


@dataclass(frozen=True)
class SampleSubjectMapper:
    """Mapping from a layer's sample names to subjects, by `id_pattern` and `samples`.

    Attributes
    ----------
    options : LayerOptions
        Catalog options of the layer.
    subject_index : IdentifierIndex or None
        Index of the subject IDs. None if there is no subject table, in which case the samples
        define the subjects.
    """

    options: LayerOptions
    subject_index: IdentifierIndex | None = None

    def get_subject_ids(self, samples: Iterable[str]) -> np.ndarray:
        """Return the subject ID of each sample, or "" if it has none."""
        identifiers = extract_identifiers(samples, self.options.id_pattern)
        if self.options.samples is None:
            return identifiers
        sample_index, subject_ids = self._sample_table
        return np.append(subject_ids, "")[sample_index.get_indexer(identifiers)]

    def get_subject_indices(self, samples: Iterable[str]) -> np.ndarray:
        """Return the subject index of each sample, or -1 if it has none."""
        identifiers = self.get_subject_ids(samples)
        return (self.subject_index or IdentifierIndex(identifiers)).get_indexer(identifiers)

    @cached_property
    def _sample_table(self) -> tuple[IdentifierIndex, np.ndarray]:
        assert self.options.samples is not None
        return _read_samples(self.options.samples)


def _read_samples(options: SampleTableOptions) -> tuple[IdentifierIndex, np.ndarray]:
    table = filter_rows(read_table(options.filepath, **options.reader_kwargs), options.where)
    if len(table.columns) < 2:
        raise UserError(f"{table.name}: expected a column of samples and a column of subjects.")
    sample_column = table.get_column_index(options.sample, "sample") if options.sample else 0
    subject_column = table.get_column_index(options.subject, "subject") if options.subject else 1
    samples, subject_ids = map(table.get_text_column, (sample_column, subject_column))
    mapping: dict[str, str] = {}
    for sample, subject in zip(map(make_exact_key, samples), subject_ids, strict=True):
        if sample and subject and mapping.setdefault(sample, subject) != subject:
            raise UserError(
                f"{table.name}: sample {sample!r} is assigned to both "
                f"{mapping[sample]!r} and {subject!r}; correct it, or filter the table "
                "with `where`."
            )
    return IdentifierIndex(mapping), np.array(list(mapping.values()), object)


def get_tcga_participant_id(identifier: str) -> str:
    """Return the first 12 characters of a TCGA barcode, or any other ID unchanged."""
    barcode = _TCGA_BARCODE.fullmatch(identifier)
    return barcode[1] if barcode else identifier


def get_non_primary_sample_mask(
    samples: np.ndarray, subjects: np.ndarray, subject_ids: list[str]
) -> np.ndarray:
    """Flag the TCGA samples to exclude by sample type code.

    Parameters
    ----------
    samples : ndarray of shape (n_samples,)
        Sample names.
    subjects : ndarray of shape (n_samples,)
        Index of each sample's subject in `subject_ids`, or -1.
    subject_ids : list[str]
        IDs of all subjects.

    Returns
    -------
    ndarray of shape (n_samples,)
        True for samples whose participant has a lower type code, and for normal tissue if the layer
        contains tumours.
    """
    type_codes = np.full(len(samples), -1)
    for i in np.flatnonzero(subjects >= 0):
        barcode, subject = _TCGA_BARCODE.fullmatch(samples[i]), subject_ids[subjects[i]]
        if barcode and barcode[2] and get_tcga_participant_id(subject) == subject:
            type_codes[i] = int(barcode[2])
    has_type = type_codes >= 0
    min_type_codes = np.full(len(subject_ids), 99)
    np.minimum.at(min_type_codes, subjects[has_type], type_codes[has_type])
    has_tumours = (type_codes[has_type] < _FIRST_NORMAL_TYPE).any()
    is_normal = has_tumours & (type_codes >= _FIRST_NORMAL_TYPE)
    return has_type & (is_normal | (type_codes > min_type_codes[subjects]))
