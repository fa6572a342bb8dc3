"""Scaling that makes linear models robust to outliers and to missing layers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from omicweave.core.storable import Storable

TANH_SCALE = 1.5
"""Z-scores are transformed to tanh(z / TANH_SCALE)."""
MIN_SCALE = 0.35
"""Lower bound of `scale`, which avoids amplifying rare mutations with low variance after tanh."""
MAX_MISSINGNESS_RESCALING = 2.5


@dataclass(frozen=True, eq=False)
class TanhScaler(Storable):
    """Tanh transform of z-scores, with per-subject rescaling for missing values.

    It operates on a transposed design matrix in which 0 denotes an imputed value. Covariates are
    not transformed.

    Attributes
    ----------
    n_covariates : int
        Number of leading covariate rows.
    mean : ndarray of shape (n_features, 1)
        Mean of the observed values after tanh.
    scale : ndarray of shape (n_features, 1)
        Their standard deviation, at least `MIN_SCALE`.
    signal_fractions : ndarray of shape (n_features,)
        Each feature's fraction of the estimated signal; sums to 1.
    """

    n_covariates: int
    mean: np.ndarray
    scale: np.ndarray
    signal_fractions: np.ndarray

    @classmethod
    def fit(
        cls, design_transposed: np.ndarray, n_covariates: int, score_statistics: np.ndarray
    ) -> Self:
        """Estimate the moments and signal fractions of the features.

        Parameters
        ----------
        design_transposed : ndarray of shape (n_covariates + n_features, n_subjects)
            Z-scored training data.
        n_covariates : int
            Number of leading covariate rows.
        score_statistics : ndarray of shape (n_covariates + n_features,)
            Score statistic of each row against the outcome.

        Returns
        -------
        Self
            The fitted scaler.
        """
        bounded = np.tanh(design_transposed[n_covariates:] / TANH_SCALE)
        counts = np.maximum(np.count_nonzero(bounded, axis=1), 1)
        mean = bounded.sum(axis=1) / counts
        variance = np.einsum("pn,pn->p", bounded, bounded) / counts - mean**2
        scale = np.sqrt(np.maximum(variance, MIN_SCALE**2))
        signal = np.maximum(score_statistics[n_covariates:] ** 2 - 1, 1e-3)
        arrays = (mean[:, None], scale[:, None], signal / signal.sum())
        return cls(n_covariates, *(array.astype(np.float32) for array in arrays))

    def transform(self, design_transposed: np.ndarray) -> np.ndarray:
        """Return a transformed copy of `design_transposed`; imputed values remain 0."""
        transformed = design_transposed.copy()
        features = transformed[self.n_covariates :]
        observed = (features != 0).astype(np.float32)
        observed_signal = self.signal_fractions @ observed
        observed *= np.maximum(observed_signal, MAX_MISSINGNESS_RESCALING**-2) ** -0.5
        features /= TANH_SCALE
        np.tanh(features, out=features)
        features -= self.mean
        features /= self.scale
        features *= observed
        return transformed
