"""Established breast cancer markers rank first in their layers."""

import pytest

from omicweave.core.storable import Skipped
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.interpretation.biomarkers import collect_importances, find_biomarkers
from omicweave.models.linear.estimators import Lasso
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.interpretation import InterpretationParameters
from reference.real_tasks import load_task

pytestmark = pytest.mark.verify


@pytest.mark.parametrize(
    ("task", "gene", "directions"),
    [
        ("breast lobular", "CDH1", {"dna": 1, "protein": -1, "rna": -1}),
        ("breast ER", "ESR1", {"protein": 1, "rna": 1}),
    ],
)
def test_established_marker_ranks_first(real_data, monkeypatch, task, gene, directions):
    monkeypatch.setenv("OMICWEAVE_DATA", str(real_data))
    task_data = load_task(task, repeats=1)
    predictors = {"weave": Weave(task_data["prior"]), "lasso": Lasso()}
    runs = cross_validate(predictors, task_data["cohort"], task_data["folds"])
    importances = collect_importances(runs, Skipped(""))
    table = find_biomarkers(importances, task_data["cohort"], InterpretationParameters())
    rows = table[(table["gene"] == gene) & table["layer"].isin(directions)]
    print("\n", rows[["method", "layer", "gene", "rank", "frequency", "q_value"]].to_string())
    assert len(rows) == len(predictors) * len(directions)
    assert rows["selected"].all() and (rows["rank"] == 1).all()
    assert (rows["direction"] == rows["layer"].map(directions)).all()
