"""Feature access and null model fitting for the follow-up tests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omicweave.core.cohort import Cohort, Outcome
from omicweave.interpretation.marginal import get_complete_covariate_mask
from omicweave.preprocessing.scaling import TableEncoder
from omicweave.stats.null_model import CovariateNullModel


@dataclass(frozen=True, eq=False)
class FollowupDesign:
    """A cohort with the covariate design and the clusters of its follow-up tests."""

    cohort: Cohort
    """Study cohort; its `groups` are the clusters."""
    adjust_for_exposures: bool
    """Whether the exposures are included in the covariates."""

    @cached_property
    def covariates(self) -> np.ndarray:
        """Encoded covariates, shape (n_subjects, n_terms)."""
        tables = [self.cohort.covariates, *[self.cohort.exposures] * self.adjust_for_exposures]
        return np.hstack([TableEncoder.fit_all_terms(table).transform(table) for table in tables])

    def get_feature_values(self, layer: str, feature: str) -> np.ndarray:
        """Return a feature's values, or a clinical score's if `layer` is not a layer name.

        The shape is (n_subjects,), with NaN for missing values.
        """
        if layer not in self.cohort.layers:
            return self.cohort.scores[feature].to_numpy(float, na_value=np.nan)
        source = self.cohort.layers[layer]
        return source.read(source.features.index.get_indexer([feature]))[:, 0].astype(float)

    def make_trait(self, layer: str, feature: str) -> Outcome:
        """Wrap a feature or clinical score as a continuous outcome."""
        return Outcome("continuous", self.get_feature_values(layer, feature), name=feature)

    def fit_null_model(self, trait: Outcome, subject_mask: np.ndarray) -> CovariateNullModel | None:
        """Regress `trait` on the covariates, using the complete cases within `subject_mask`.

        Parameters
        ----------
        trait : Outcome
            Response variable, aligned with the cohort's subjects.
        subject_mask : ndarray
            Eligible subjects, shape (n_subjects,).

        Returns
        -------
        CovariateNullModel or None
            None if too few subjects remain.
        """
        mask = get_complete_covariate_mask(self.cohort, subject_mask & trait.labelled_mask)
        return CovariateNullModel.from_trait(trait, self.covariates, self.cohort.groups, mask)
