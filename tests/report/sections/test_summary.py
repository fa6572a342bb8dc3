from types import SimpleNamespace

import pandas as pd
import pytest

from omicweave.report.sections.summary import build_control_answers


def get_answer(keyword, *rows):
    columns = ["question", "method", "against", "subjects", "difference", "p_value"]
    controls = pd.DataFrame(rows, columns=columns).assign(metric="auc", low=0.0, high=0.0)
    result = SimpleNamespace(controls=controls, skipped={"rewired": "There is no prior."})
    answers = build_control_answers(result, 0.95, incomplete_count=5)
    return next(answer for answer in answers if keyword in answer.question)


@pytest.mark.parametrize(
    ("difference", "p_value", "conclusion"),
    [
        (0.1, 0.01, "Yes"),
        (0.1, 0.06, "No significant difference"),
        (0.0, float("nan"), "No significant difference"),
        (-0.1, 0.01, "No, significantly worse"),
    ],
)
def test_conclusion_requires_significance(difference, p_value, conclusion):
    row = ("plain_models", "weave", "lasso", "all", difference, p_value)
    assert get_answer("baseline", row).conclusion == conclusion


def test_pretraining_is_compared_on_complete_cases():
    rows = [
        ("pretraining", "transfuse", "transfuse_scratch", "all", 0.2, 0.001),
        ("pretraining", "transfuse", "transfuse_scratch", "complete", 0.01, 0.5),
    ]
    assert get_answer("incomplete", *rows).conclusion == "No significant difference"


def test_gain_due_to_missingness_is_qualified():
    rows = [
        ("best_layer", "weave", "best_layer", "all", 0.05, 0.001),
        ("best_layer", "weave", "best_layer", "complete", -0.01, 0.5),
    ]
    answer = get_answer("single layer", *rows)
    assert answer.conclusion == "In part"
    assert "Among complete cases" in answer.text


def test_untested_question_reports_reason():
    answer = get_answer("prior", ("plain_models", "weave", "lasso", "all", 0.1, 0.01))
    assert (answer.conclusion, answer.text) == ("Not tested", "There is no prior.")
