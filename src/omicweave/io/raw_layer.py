"""Layer data as read from a file, before samples are matched to subjects."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.layer import BedFile

MAX_CELLS = 500_000_000


@dataclass(frozen=True, eq=False)
class RawLayer:
    """Sample-by-feature matrix with its annotations."""

    name: str
    """File name, used in messages."""
    samples: np.ndarray
    """Sample IDs, of shape (n_samples,)."""
    features: pd.DataFrame
    """Feature annotations (alleles for genotypes, optionally `gene`), indexed by original name."""
    values: np.ndarray | BedFile
    """Matrix of shape (n_samples, n_features), in any representation of `Layer.source`."""
    build: str | None = None
    """Genome build, if the file declares one."""
    dropped_feature_counts: dict[str, int] = field(default_factory=dict)
    """Number of features that the reader dropped, by reason."""

    @property
    def is_genotypes(self) -> bool:
        """Whether the values are allele counts or dosages."""
        return "counted_allele" in self.features

    @property
    def is_mutations(self) -> bool:
        """Whether the values are gene-level mutation data."""
        return "scale" in self.features


def validate_matrix_size(name: str, n_samples: int, n_features: int) -> None:
    """Raise `UserError`, naming the file `name`, if the matrix has more than `MAX_CELLS` values."""
    if n_samples * n_features > MAX_CELLS:
        raise UserError(
            f"{name}: {n_samples:,} samples by {n_features:,} features exceeds the limit of "
            f"{MAX_CELLS:,} values in memory; filter the features, or convert genotypes to one "
            "PLINK bed file, which is read from disk."
        )
