import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from omicweave.preprocessing.ingestion.folds import make_folds
from tests.toy import make_toy_cohort

STUDY_SCRIPT = """
import sys
import joblib
from omicweave.core.storable import Skipped
from omicweave.evaluation.comparison import evaluate_runs
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.tables import build_prediction_table
from omicweave.interpretation.biomarkers import collect_importances, find_biomarkers
from omicweave.models.linear.estimators import Lasso, Ridge
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.preprocessing.ingestion.folds import make_folds
from tests.toy import make_toy_cohort

cohort = make_toy_cohort()
with joblib.parallel_config("loky", n_jobs=int(sys.argv[1])):
    runs = cross_validate({"lasso": Lasso(), "ridge": Ridge()}, cohort, make_folds(cohort, 3))
    importances = collect_importances(runs, Skipped(""))
    markers = find_biomarkers(importances, cohort, InterpretationParameters())
    metrics, result = evaluate_runs(runs, cohort, EvaluationParameters())
assert markers["selected"].any()
predictions = build_prediction_table(runs, cohort)
for table in (predictions, metrics, result.signal, result.comparisons, markers):
    print(table.to_csv())
"""


def test_tables_are_invariant_to_hash_seed_or_parallelism():
    serial, parallel = (
        subprocess.run(
            [sys.executable, "-c", STUDY_SCRIPT, number],
            env=os.environ | {"PYTHONHASHSEED": number, "OPENBLAS_NUM_THREADS": number},
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        for number in ("1", "2")
    )
    assert serial.splitlines() == parallel.splitlines()


def test_folds_depend_on_seed():
    seed_0, seed_1 = (make_folds(make_toy_cohort(), seed=seed)[0].test for seed in (0, 1))
    assert not np.array_equal(seed_0, seed_1)
