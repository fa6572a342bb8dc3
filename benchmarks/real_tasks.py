"""Cross-validate all predictors on the public cohorts: `python -m benchmarks.real_tasks`.

The fold scores of each method and task are cached in data/real_tasks, so an interrupted run
resumes. Delete a method's files to refit it.
"""

import argparse
import logging
import sys

import numpy as np
import pandas as pd

from omicweave.core.storable import Skipped
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.metrics import PRIMARY_METRIC, score_predictions
from omicweave.io.export import write_atomically
from omicweave.models.neural.transfuse import TransFuse, TransFuseScratch
from omicweave.models.registry import build_baseline_predictors
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.methods import BUILTIN_METHODS, CONTROL_METHODS, get_method_names
from omicweave.parameters.project import ComputeParameters
from omicweave.preprocessing.priors.graph_randomization import rewire_fold_graphs
from omicweave.workers import start_workers
from reference.real_tasks import (
    EXTERNAL_VALIDATION_TASK,
    PROJECT_ROOT,
    TASK_ENVIRONMENTS,
    load_task,
)

CACHE_DIRECTORY = PROJECT_ROOT / "data" / "real_tasks"
RESULTS_PAGE = PROJECT_ROOT / "docs" / "results.md"
GENERATED_BLOCK_MARKER = "<!-- written by benchmarks.real_tasks -->"
TABLE_SPECIFICATIONS = [
    ("AUC or C-index, all subjects", "all", "score"),
    ("AUC or C-index, complete subjects", "complete", "score"),
    ("Brier score, all subjects", "all", "brier"),
]
REPEAT_COUNT = 10
"""With 2 repeats, CPU-dependent rounding alone changes a random forest's AUC by up to 0.006."""


def build_predictors(prior, folds, parameters):
    seed, pretraining, finetuning = (
        parameters[key] for key in ("seed", "pretraining", "finetuning")
    )
    prior_predictors = dict.fromkeys(["transfuse", "transfuse_scratch", "rewired"], prior)
    if not isinstance(prior, Skipped):
        prior_predictors = {
            "transfuse": TransFuse(prior, pretraining, finetuning, seed=seed),
            "transfuse_scratch": TransFuseScratch(prior, finetuning, seed),
            "rewired": [
                TransFuse(graph, pretraining, finetuning, seed=seed)
                for graph in rewire_fold_graphs(prior, folds, seed)
            ],
        }
    weave = Weave(None if isinstance(prior, Skipped) else prior, parameters["weave"], seed)
    baselines = build_baseline_predictors(
        prior, parameters["baselines"], parameters["networks"], seed
    )
    return {"weave": weave} | prior_predictors | baselines


def compute_fold_scores(run, cohort):
    """Compute each fold's primary metric and Brier score, on all and on complete subjects."""
    rows = []
    for fold in [] if isinstance(run, Skipped) else run.folds:
        test = cohort.take(fold.split.test)
        for subjects, mask in (("all", np.ones(len(test), bool)), ("complete", test.complete_mask)):
            metrics = score_predictions(test.target.take(mask), fold.predicted[mask])
            primary_score = metrics[PRIMARY_METRIC[test.target.kind]]
            rows.append(
                (fold.split.repeat, fold.split.fold, subjects, primary_score, metrics.get("brier"))
            )
    return pd.DataFrame(rows, columns=["repeat", "fold", "subjects", "score", "brier"])


def get_cache_path(task, method, repeats):
    return CACHE_DIRECTORY / f"{repeats}_repeats" / task.replace(" ", "_") / f"{method}.csv"


def run_task(task, methods, repeats):
    pending_methods = [
        method for method in methods if not get_cache_path(task, method, repeats).exists()
    ]
    if not pending_methods:
        return
    inputs = load_task(task, repeats)
    predictors = build_predictors(inputs["prior"], inputs["folds"], inputs["parameters"])
    for method in pending_methods:
        print(f"{task}: {method}", file=sys.stderr, flush=True)
        runs = cross_validate({method: predictors[method]}, inputs["cohort"], inputs["folds"])
        with write_atomically(get_cache_path(task, method, repeats)) as temporary_path:
            compute_fold_scores(runs[method], inputs["cohort"]).to_csv(temporary_path, index=False)


def summarize_scores(repeats):
    """Average the cached fold scores by subject subset, method and task."""
    paths = {
        (task, method): get_cache_path(task, method, repeats)
        for task in TASK_ENVIRONMENTS
        for method in BUILTIN_METHODS
    }
    tables = {key: pd.read_csv(path) for key, path in paths.items() if path.exists()}
    scores = pd.concat({k: t for k, t in tables.items() if len(t)}, names=["task", "method"])
    return scores.groupby(["subjects", "method", "task"], sort=False)[["score", "brier"]].mean()


def format_markdown_table(scores, metric):
    """Format a method-by-task table, with the mean over binary tasks and the margins of weave."""
    by_task = (
        scores[metric].unstack("task").reindex(index=BUILTIN_METHODS, columns=TASK_ENVIRONMENTS)
    )
    by_task = by_task.dropna(how="all").dropna(how="all", axis=1)
    binary_tasks = [t for t in by_task if t != EXTERNAL_VALIDATION_TASK and "survival" not in t]
    if metric == "score" and "weave" in by_task.index:
        weave_scores = by_task.loc["weave"]
        margins = {
            "weave - best baseline": weave_scores
            - by_task.reindex(get_method_names(role="baseline")).max(),
            "weave - best control": weave_scores - by_task.reindex(CONTROL_METHODS).max(),
            "weave - transfuse": weave_scores - by_task.reindex(["transfuse"]).iloc[0],
        }
        by_task = pd.concat([by_task, pd.DataFrame(margins).T])
    # A method that skips a task is averaged over the remaining tasks and marked with "*".
    binary_means = by_task[binary_tasks].mean(axis=1).map("{:.4f}".format)
    markers = by_task[binary_tasks].isna().any(axis=1).map({True: "*", False: ""})
    cells = by_task.map(lambda value: "" if np.isnan(value) else f"{value:.3f}")
    cells.insert(len(binary_tasks), "binary mean", binary_means + markers)
    rows = [["", *cells], ["---"] * (cells.shape[1] + 1), *cells.itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.real_tasks", description=__doc__)
    parser.add_argument(
        "--tasks", nargs="*", choices=list(TASK_ENVIRONMENTS), default=list(TASK_ENVIRONMENTS)
    )
    parser.add_argument("--methods", nargs="*", choices=BUILTIN_METHODS, default=BUILTIN_METHODS)
    parser.add_argument("--repeats", type=int, default=REPEAT_COUNT)
    parser.add_argument("--workers", type=int, help="number of workers; default: one per core")
    parser.add_argument(
        "--update-docs", action="store_true", help=f"write the tables to {RESULTS_PAGE.name}"
    )
    options = parser.parse_args()
    logging.disable(logging.INFO)
    with start_workers(ComputeParameters(workers=options.workers)):
        for task in options.tasks:
            run_task(task, options.methods, options.repeats)
    means = summarize_scores(options.repeats)
    tables = "".join(
        f"\n### {title}\n\n{format_markdown_table(means.loc[subjects], metric)}\n"
        for title, subjects, metric in TABLE_SPECIFICATIONS
    )
    print(tables)
    if options.update_docs:
        prefix, _, suffix = RESULTS_PAGE.read_text().split(GENERATED_BLOCK_MARKER)
        RESULTS_PAGE.write_text(
            f"{prefix}{GENERATED_BLOCK_MARKER}\n{tables}\n{GENERATED_BLOCK_MARKER}{suffix}"
        )


if __name__ == "__main__":
    main()
