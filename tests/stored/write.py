"""Write the reference archive of the current storage format: `python -m tests.stored.write`.

The archive holds the output directory of a small `kedro run`, models saved from Python, and CSV
files of their outputs. A committed archive is never regenerated.
"""

import json
import shutil
import tarfile
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
from kedro.framework.project import configure_project

from omicweave.cli import cli
from omicweave.core.storage import store
from omicweave.models.linear.estimators import Lasso
from omicweave.models.trees import estimators
from omicweave.models.weave import stacking
from omicweave.models.weave.estimator import Weave
from omicweave.parameters.models import WeaveParameters
from tests.models.helpers import make_fast_networks
from tests.stored.outputs import compute_model_outputs
from tests.toy import make_toy_cohort, make_toy_prior

SMALL_NETWORK = {"epochs": 3, "hidden": [4, 3]}
PARAMETERS = {
    "simulation": {
        "shape": "small",
        "subjects": 120,
        "variants": 100,
        "regulatory_variants": 30,
        "genes": 20,
        "peptides": 10,
        "regions": 4,
        "loci": 1,
        "pairs": 1,
        "replication_subjects": 40,
        "new_subjects": 6,
    },
    "study": {"exposures": ["bmi", "smoking"], "scores": ["mmse"]},
    "ingestion": {"principal_components": 1},
    "evaluation": {"folds": 2, "methods": ["weave", "transfuse", "lasso"], "bootstraps": 50},
    "pretraining": {"epochs": 3},
    "finetuning": SMALL_NETWORK,
    "weave": {
        "inner_folds": 2,
        "max_features": 12,
        "network": SMALL_NETWORK | {"max_features": 12},
    },
    "macbxdp": {"baselines": ["smcca"], "ablations": ["no_interaction"], "inner_folds": 2},
    "interpretation": {"resamples": 2, "rows_per_layer": 5},
    "replication": {"folds": 2, "shuffles": 1},
    "followup": {"markers": {"top": 1, "limit": 2}, "mediation": {"resamples": 100}},
    "compute": {"workers": 1},
}
EXCLUDED_PATTERNS = ("report*", "*figure*", "*_files", "01_raw")
"""Figures, reports and input files. The first two are stored as text or bytes."""


def write_study(directory: Path, project_directory: Path) -> None:
    (project_directory / "conf/local").mkdir(parents=True)
    (project_directory / "conf/local/parameters.yml").write_text(json.dumps(PARAMETERS))
    configure_project("omicweave")
    with chdir(project_directory):
        for pipelines in ("__default__", "prediction"):
            cli(["run", "--env", "demo", "--pipelines", pipelines], standalone_mode=False)
    shutil.copytree(
        project_directory / "data/demo",
        directory / "study",
        ignore=shutil.ignore_patterns(*EXCLUDED_PATTERNS),
    )
    shutil.copytree(next(project_directory.glob("data/demo/01_raw/*/new")), directory / "new")


def write_models(directory: Path) -> None:
    """Save each model with its test subjects and its outputs for them."""
    prior = make_toy_prior()
    tuning = WeaveParameters(inner_folds=2, network=SMALL_NETWORK)
    models = {
        f"weave_{kind}": (Weave(None if kind == "survival" else prior, tuning), kind)
        for kind in ("multiclass", "continuous", "survival")
    }
    models |= {"lasso": (Lasso(), "binary"), "boosting": (estimators.Boosting(), "binary")}
    models["mogonet"] = make_fast_networks(prior, 1)["mogonet"], "binary"
    fitted = {name: model.fit(make_toy_cohort(60, kind)) for name, (model, kind) in models.items()}
    cases = {name: (model, make_toy_cohort(5, seed=1)) for name, model in fitted.items()}
    cohort = store.load(next(directory.glob("study/*/cohort/*/cohort")))
    subset = replace(cohort.take(np.arange(8)), outcome=None)
    for name in ("model", "transfuse_model"):
        cases[name] = store.load(next(directory.glob(f"study/06_models/{name}/*/{name}"))), subset
    for name, (model, subjects) in cases.items():
        store.save((model, subjects), directory / "models" / name)
        for table, values in compute_model_outputs(model, subjects).items():
            values.to_csv(directory / "models" / name / f"{table}.csv", index=False)


def main() -> None:
    estimators.FOREST_TREE_COUNT = stacking.LEARNER_TREE_COUNT = 8
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "sample")
        write_study(directory, Path(temporary_directory, "work"))
        write_models(directory)
        path = Path(__file__).with_name(f"format_{store.FORMAT_VERSION}.tar.xz")
        with tarfile.open(path, "x:xz") as archive:
            archive.add(directory, ".")


if __name__ == "__main__":
    main()
