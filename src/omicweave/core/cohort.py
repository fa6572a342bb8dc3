"""The outcome and cohort containers."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from omicweave.core.layer import Layer, Role
from omicweave.core.storable import Storable

OutcomeKind = Literal["binary", "multiclass", "continuous", "survival"]

CONTINUOUS_STRATUM_COUNT = 4

FEATURE_KEY_COLUMNS = ["layer", "feature"]
"""Columns that identify a feature in a result table."""


@dataclass(frozen=True, eq=False)
class Outcome(Storable):
    """The prediction target of each subject.

    Attributes
    ----------
    kind : {"binary", "multiclass", "continuous", "survival"}
        The outcome type.
    name : str
        The display name.
    """

    kind: OutcomeKind
    values: np.ndarray
    """Float64 class indices, measurements or follow-up times; NaN for unlabelled subjects."""
    classes: tuple[str, ...] = ()
    """Class names; for a binary outcome the negative, then the positive."""
    events: np.ndarray | None = None
    """Survival outcomes only: 1.0 for an observed event, 0.0 for a censored time."""
    name: str = "outcome"

    @property
    def labelled_mask(self) -> np.ndarray:
        """Boolean mask of the subjects with a non-missing outcome."""
        return ~np.isnan(self.values)

    @property
    def is_categorical(self) -> bool:
        """Whether the outcome is binary or multiclass."""
        return self.kind in ("binary", "multiclass")

    @property
    def n_outputs(self) -> int:
        """The number of prediction columns: the class count if multiclass, otherwise 1."""
        return len(self.classes) if self.kind == "multiclass" else 1

    def compute_strata(self) -> np.ndarray:
        """Compute stratification labels: class, event indicator or quartile; -1 if unlabelled."""
        levels = self.values if self.events is None else self.events
        if self.kind == "continuous":
            quantiles = np.arange(1, CONTINUOUS_STRATUM_COUNT) / CONTINUOUS_STRATUM_COUNT
            levels = np.searchsorted(np.nanquantile(levels, quantiles), levels)
        return np.where(self.labelled_mask, levels, -1).astype(np.int64)

    def take(self, subjects: np.ndarray) -> Self:
        """Select `subjects`, an index array or a boolean mask."""
        events = None if self.events is None else self.events[subjects]
        return replace(self, values=self.values[subjects], events=events)


@dataclass(frozen=True, eq=False)
class Cohort(Storable):
    """Omics layers, outcome and clinical tables, aligned by subject.

    Row i of every layer, table and array belongs to subject i. A subject may have missing layers or
    no label. Build a cohort with `cohort_from_frames`, or load one from the catalog.

    Attributes
    ----------
    subjects : Index of shape (n_subjects,)
        The subject IDs.
    layers : dict of Layer
        The layers, sorted by name so that results do not depend on the catalog order.
    outcome : Outcome or None
        The prediction target.
    covariates, exposures : DataFrame
        Float or categorical columns; missing values are not imputed.
    scores : DataFrame
        Clinical scores, the targets of MA-CBxDP's downstream prediction test.
    groups : ndarray of shape (n_subjects,)
        Integer group labels; no split divides a group. By default each subject is one group.
    name : str
        The display name.
    simulated : bool
        Whether the data are simulated.
    is_reindexed : bool
        Whether `cohort_from_frames` changed a subject's row index, by sorting or omitting rows of
        the subject table. Labels and splits that are given by row index are then ambiguous.

    Examples
    --------
    >>> import pandas as pd
    >>> cohort = Cohort(pd.Index(["s1", "s2", "s3"]), layers={})
    >>> cohort.take([0, 2]).subjects.tolist()
    ['s1', 's3']
    """

    subjects: pd.Index
    layers: dict[str, Layer]
    outcome: Outcome | None = None
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    exposures: pd.DataFrame = field(default_factory=pd.DataFrame)
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    name: str = "cohort"
    simulated: bool = False
    is_reindexed: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", dict(sorted(self.layers.items())))
        if not len(self.groups):
            object.__setattr__(self, "groups", np.arange(len(self)))
        for table in ("covariates", "exposures", "scores"):
            if getattr(self, table).columns.empty:
                object.__setattr__(self, table, pd.DataFrame(index=self.subjects))
        arrays = [self.groups, self.covariates, self.exposures, self.scores]
        arrays += [layer.rows for layer in self.layers.values()]
        arrays += [self.outcome.values] if self.outcome else []
        if any(len(array) != len(self) for array in arrays):
            raise ValueError(f"Every table and layer must have {len(self)} rows, one per subject.")

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, key: Any) -> Self:
        """Select subjects by slice, index array or mask, as scikit-learn's model selection does."""
        indices = np.arange(len(self))[key]
        if indices.ndim != 1:
            raise TypeError("A Cohort is indexed by a slice, an index array or a boolean mask.")
        return self.take(indices)

    @property
    def shape(self) -> tuple[int]:
        """(n_subjects,), with which scikit-learn indexes a cohort like an array."""
        return (len(self),)

    @property
    def target(self) -> Outcome:
        """The outcome; raises `ValueError` if `outcome` is None."""
        if self.outcome is None:
            raise ValueError("This cohort has no outcome.")
        return self.outcome

    @property
    def observed_mask(self) -> np.ndarray:
        """Boolean array of shape (n_subjects, n_layers): True where a layer is observed."""
        masks = np.array([layer.observed_mask for layer in self.layers.values()], bool)
        return masks.reshape(len(self.layers), len(self)).T

    @property
    def complete_mask(self) -> np.ndarray:
        """Boolean mask of the subjects with every layer observed."""
        return np.all(self.observed_mask, axis=1)

    @property
    def patterns(self) -> np.ndarray:
        """Each subject's missingness pattern, as the observed layer names, such as "dna+rna"."""
        masks, codes = np.unique(self.observed_mask, axis=0, return_inverse=True)
        names = np.array(list(self.layers), dtype=object)
        return np.array(["+".join(names[mask]) for mask in masks], object)[codes.ravel()]

    def get_layers_by_role(self, *roles: Role) -> dict[str, Layer]:
        """Return the layers, by name, whose role is one of `roles`."""
        return {name: layer for name, layer in self.layers.items() if layer.role in roles}

    def has_features(self, table: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows of `table` whose `layer` and `feature` are in the cohort."""
        mask = np.zeros(len(table), bool)
        for name, layer in self.layers.items():
            rows = (table["layer"] == name).to_numpy()
            mask[rows] = layer.features.index.get_indexer(table["feature"][rows]) >= 0
        return mask

    def take(self, subjects: np.ndarray) -> Self:
        """Select `subjects`, an index array or a boolean mask, without copying layer values."""
        return replace(
            self,
            subjects=self.subjects[subjects],
            layers={name: layer.take(subjects) for name, layer in self.layers.items()},
            outcome=self.outcome and self.outcome.take(subjects),
            covariates=self.covariates.iloc[subjects],
            exposures=self.exposures.iloc[subjects],
            scores=self.scores.iloc[subjects],
            groups=self.groups[subjects],
        )

    def select_labelled(self) -> Self:
        """Select the subjects with a non-missing outcome."""
        return self.take(self.target.labelled_mask)

    def mask_layers(self, names: Collection[str]) -> Self:
        """Return a cohort in which the layers in `names` are missing for every subject."""
        masked = {name: self.layers[name].mask_subjects() for name in self.layers if name in names}
        return replace(self, layers=self.layers | masked)
