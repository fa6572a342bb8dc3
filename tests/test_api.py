import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

import omicweave
from omicweave.api import compare
from omicweave.core.errors import UserError
from tests.evaluation.helpers import CovariancePredictor
from tests.toy import make_toy_cohort


def test_compare_returns_result_tables():
    results = compare(make_toy_cohort(400), {"custom": CovariancePredictor()}, folds=3, repeats=2)
    assert len(results.predictions) == 2 * 400
    assert (results.metrics.query("metric == 'auc'")["low"] > 0.6).all()
    assert "rna3" in set(results.biomarkers(resamples=1).query("selected")["feature"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictors": [StandardScaler()]}, r"'StandardScaler'\] is not an estimator with"),
        ({"predictors": {"class": LogisticRegression}}, "pass an instance"),
        ({"predictors": [omicweave.MACBxDP()]}, "is not an estimator with"),
        ({"predictors": []}, "non-empty list"),
        ({"predictors": CovariancePredictor()}, "non-empty list"),
        ({"cohort": replace(make_toy_cohort(), outcome=None)}, "no outcome"),
        ({"folds": 1}, r"folds: Input should be greater than or equal to 2 \(got 1\)"),
        ({"folds": None}, "folds: Input should be a valid integer"),
        ({"folds": KFold(), "repeats": 2}, "repeats=2 needs an int"),
        ({"cohort": [[1.0]]}, "got a list; use cohort_from_frames"),
        ({"seed": None}, "seed=None is invalid"),
        ({"seed": -1}, "seed=-1 is invalid"),
    ],
)
def test_compare_rejects_invalid_input(arguments, message):
    with pytest.raises(UserError, match=message):
        compare(**{"cohort": make_toy_cohort(), "predictors": [CovariancePredictor()]} | arguments)


def test_compare_names_listed_predictors():
    predictors = [
        omicweave.ElasticNet(),
        LogisticRegression(),
        LogisticRegression(fit_intercept=False),
        omicweave.ScikitLearn(GaussianNB()),
    ]
    results = compare(make_toy_cohort(80), predictors, folds=2)
    expected = ["elastic_net", "LogisticRegression-1", "LogisticRegression-2", "GaussianNB"]
    assert list(results.metrics["method"].unique()) == expected


def test_import_is_lazy():
    code = "import sys, omicweave; print({'numpy', 'pydantic', 'anndata'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.verify
def test_type_checker_sees_public_signatures(tmp_path):
    names = omicweave.__all__
    script = tmp_path / "script.py"
    calls = [f"reveal_type(ow.{name})" for name in names]
    script.write_text("\n".join(["import omicweave as ow", *calls]))
    arguments = ["--follow-imports=silent", script]
    output = subprocess.check_output([sys.executable, "-m", "mypy", *arguments], text=True)
    types = dict(zip(names, re.findall(r'Revealed type is "(.*)"', output), strict=True))
    assert [name for name, revealed in types.items() if not revealed.startswith("def ")] == []
    assert types["compare"].endswith("-> omicweave.api.ComparisonResults")
    assert "seed: " in types["Weave"]


ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", omicweave.__all__)
def test_public_name_is_documented(name):
    assert getattr(omicweave, name).__doc__
    assert f"`{name}" in (ROOT / "docs/python.md").read_text()


def test_notebook_recovers_causal_markers(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/study_from_frames.ipynb", 4)
    NotebookClient(notebook).execute(cwd=tmp_path)
    markers = notebook.cells[-3].outputs[-1].data["text/plain"].split()
    assert {"GENE3", "GENE20", "GENE5"} <= set(markers)
