"""Conclusions on predictive performance for the summary at the top of the report."""

from collections import defaultdict

import pandas as pd

from omicweave.core.cohort import Outcome
from omicweave.evaluation.results import EvaluationResult
from omicweave.report.document import AnswerStatus, SummaryAnswer
from omicweave.report.formatting import (
    METRIC_GLOSSARY,
    format_list,
    format_number,
    format_percent,
    get_method_label,
    get_metric_label,
)

CONTROL_QUESTIONS = {
    "covariates": "Does it outperform the covariate-only model?",
    "plain_models": "Does it outperform the baseline models?",
    "best_layer": "Does it outperform the best single layer?",
    "prior": "Does the prior network improve performance?",
    "incomplete_subjects": "Does training on incomplete cases improve performance?",
}

_COMPARATOR_LABELS = {
    "covariates_only": "the covariate-only model",
    "best_layer": "the best single layer",
    "rewired": "the same network with a randomly rewired prior",
    "transfuse_scratch": "the same network without pre-training",
}
_RELATIONS = {1: "outperformed", 0: "did not differ significantly from", -1: "underperformed"}
_CONTROL_METHODS = {"covariates": "covariates_only", "best_layer": "best_layer", "prior": "rewired"}
_CONCLUSIONS: dict[frozenset[int], tuple[str, AnswerStatus]] = {
    frozenset([1]): ("Yes", "good"),
    frozenset([0]): ("No significant difference", "neutral"),
    frozenset([-1]): ("No, significantly worse", "bad"),
    frozenset([0, 1]): ("In part", "good"),
    frozenset([0, -1]): ("No", "bad"),
}


def build_performance_answer(
    outcome: Outcome, metrics: pd.DataFrame, result: EvaluationResult, confidence: float
) -> SummaryAnswer:
    """Summarize whether the reference method predicts `outcome` better than chance.

    Parameters
    ----------
    outcome : Outcome
        The predicted outcome.
    metrics : DataFrame
        Has the columns `method`, `subjects`, `metric`, `mean`, `low` and `high`.
    result : EvaluationResult
        Supplies the reference method, the primary metric and the permutation test.
    confidence : float
        Confidence level; the significance level is `1 - confidence`.
    """
    method, metric = result.reference, result.metric
    scores = metrics[(metrics["metric"] == metric) & (metrics["subjects"] == "all")]
    score = scores.set_index("method").loc[method]
    null_score = get_null_model_score(result)
    test = result.signal.set_index("method").reindex([method]).iloc[0]
    is_tested = pd.notna(test["p_value"])
    is_significant = test["p_value"] < 1 - confidence if is_tested else score["low"] > null_score
    metric_label = get_metric_label(metric)
    text = (
        f"On held-out subjects, the primary method, {get_method_label(method)}, achieved "
        f"{metric_label} {format_number(score['mean'])}, "
    )
    low, high = format_number(score["low"]), format_number(score["high"])
    details = f"{format_percent(confidence)} CI {low} to {high}"
    details += f"; permutation p = {format_number(test['p_value'])}." if is_tested else "."
    definition = METRIC_GLOSSARY[metric][1]
    details += f" {metric_label} is {definition[0].lower()}{definition[1:]}"
    if outcome.kind == "multiclass":
        details += " It is averaged over one-vs-rest comparisons."
    question = f"How well is {outcome.name} predicted?"
    if not is_significant or score["mean"] <= null_score:
        text += "which is not significantly better than chance."
        return SummaryAnswer(question, "No signal", "bad", text, details)
    text += "which is significantly better than chance."
    if pd.notna(test["one_class"]) and test["one_class"]:
        text += " However, it assigns all subjects to one class: use its scores, not its labels."
    return SummaryAnswer(question, f"{metric_label} {score['mean']:.2f}", "good", text, details)


def build_control_answers(
    result: EvaluationResult, confidence: float, incomplete_count: int
) -> list[SummaryAnswer]:
    """Summarize the paired tests, with one answer per entry of `CONTROL_QUESTIONS`.

    Parameters
    ----------
    result : EvaluationResult
        Supplies the paired tests against the controls.
    confidence : float
        Confidence level; the significance level is `1 - confidence`.
    incomplete_count : int
        Number of subjects with a missing layer.
    """
    answers, controls = [], _select_controls(result, incomplete_count)
    for key, question in CONTROL_QUESTIONS.items():
        rows = [row for _, row in controls[controls["question"] == key].iterrows()]
        if not rows or (key == "incomplete_subjects" and not incomplete_count):
            reason = _get_skip_reason(key, result, incomplete_count)
            answers.append(SummaryAnswer(question, "Not tested", "neutral", reason))
            continue
        signs = [_get_significant_sign(row, confidence) for row in rows]
        conclusion, status = _CONCLUSIONS.get(frozenset(signs), ("Mixed", "neutral"))
        details = " ".join(_format_difference(row, key == "incomplete_subjects") for row in rows)
        text = _describe_comparisons(rows, signs)
        answers.append(SummaryAnswer(question, conclusion, status, text, details))
    return answers


def _select_controls(result: EvaluationResult, incomplete_count: int) -> pd.DataFrame:
    """Select tests on all subjects, or on complete cases if missingness biases the comparator."""
    rows = result.controls.dropna(subset="difference").sort_values("subjects", kind="stable")
    is_complete, contrast = rows["subjects"] == "complete", rows["question"]
    if incomplete_count and is_complete.any():
        keep_mask = (is_complete == (contrast == "pretraining")) | (contrast == "best_layer")
    else:
        keep_mask = ~is_complete
    return rows[keep_mask].replace({"question": {"pretraining": "incomplete_subjects"}})


def get_null_model_score(result: EvaluationResult) -> float:
    """Return the primary metric of the null model on all subjects, rounded to two decimals."""
    scores = result.null_model_scores.set_index(["subjects", "metric"])["value"]
    score = scores.dropna().get(("all", result.metric), 0 if result.metric == "r2" else 0.5)
    return round(float(score), 2) + 0.0


def _get_comparator_label(row: pd.Series) -> str:
    if row["question"] == "plain_models":
        return f"the best baseline, {get_method_label(row['against'])}"
    if row["question"] == "incomplete_subjects" and row["against"] not in _COMPARATOR_LABELS:
        return "the same model trained on complete cases only"
    return _COMPARATOR_LABELS.get(row["against"], get_method_label(row["against"]))


def _get_significant_sign(row: pd.Series, confidence: float) -> int:
    if not row["p_value"] < 1 - confidence:
        return 0
    return 1 if row["difference"] > 0 else -1


def _describe_comparisons(rows: list[pd.Series], signs: list[int]) -> str:
    """Describe the comparisons, with one sentence per group of methods with the same result."""
    methods = defaultdict(list)
    for row, sign in zip(rows, signs, strict=True):
        prefix = "Among complete cases, " * (row["subjects"] == "complete")
        predicate = f"{_RELATIONS[sign]} {_get_comparator_label(row)}"
        methods[prefix, predicate].append(get_method_label(row["method"]))
    return " ".join(
        f"{prefix}{format_list(method_labels)} {predicate}."
        for (prefix, predicate), method_labels in methods.items()
    )


def _format_difference(row: pd.Series, show_method: bool) -> str:
    difference, low, high = (
        f"{row[key]:+.3f}".replace("-", "\N{MINUS SIGN}") for key in ("difference", "low", "high")
    )
    text = f"{get_method_label(row['method'])}: " if show_method else ""
    text += f"{get_metric_label(row['metric'])} {difference}"
    if pd.notna(row["p_value"]):
        text += f" ({low} to {high}), p = {format_number(row['p_value'])}"
    return text + (" (complete cases)." if row["subjects"] == "complete" else ".")


def _get_skip_reason(contrast: str, result: EvaluationResult, incomplete_count: int) -> str:
    if contrast == "incomplete_subjects" and not incomplete_count:
        return "No subject has a missing layer."
    if reason := result.skipped.get(_CONTROL_METHODS.get(contrast, "")):
        return reason
    return "The methods required for this comparison were not run."
