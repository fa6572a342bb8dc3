from dataclasses import replace

import numpy as np
import pandas as pd

from omicweave.interpretation.followups.design import FollowupDesign
from tests.toy import make_toy_cohort


def test_null_model_excludes_subjects_with_missing_covariate():
    cohort = make_toy_cohort()
    age = np.where(np.arange(len(cohort)) < 60, np.nan, np.arange(len(cohort)))
    cohort = replace(cohort, covariates=pd.DataFrame({"age": age}, cohort.subjects))
    model = FollowupDesign(cohort, False).fit_null_model(cohort.target, np.ones(len(cohort), bool))
    np.testing.assert_array_equal(
        np.arange(len(cohort))[model.subject_indices], np.arange(60, len(cohort))
    )
