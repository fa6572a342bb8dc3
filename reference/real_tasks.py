"""Prediction tasks on the public cohorts, loaded through their Kedro environments."""

from pathlib import Path

from kedro.framework.project import pipelines
from kedro.framework.session import KedroSession
from kedro.framework.startup import bootstrap_project

PROJECT_ROOT = Path(__file__).parents[1]
EXTERNAL_VALIDATION_TASK = "TransNEO external"
TASK_ENVIRONMENTS = {
    "kidney grade": "tcga_kirc",
    "kidney stage": "tcga_kirc,kirc_stage",
    "breast PR": "tcga_brca,brca_pr",
    "breast lobular": "tcga_brca",
    "breast ER": "tcga_brca,brca_er",
    "TransNEO pCR": "transneo_pcr",
    "kidney survival": "tcga_kirc,kirc_survival",
    "breast survival": "tcga_brca,brca_survival",
    EXTERNAL_VALIDATION_TASK: "transneo_external",
}


def load_task(task, repeats):
    """Run the ingestion and prior_graph pipelines; return their inputs and outputs by name."""
    bootstrap_project(PROJECT_ROOT)
    overrides = {} if task == EXTERNAL_VALIDATION_TASK else {"evaluation": {"repeats": repeats}}
    with KedroSession.create(
        PROJECT_ROOT, env=TASK_ENVIRONMENTS[task], runtime_params=overrides
    ) as session:
        catalog = session.load_context().catalog
    values = {"parameters": catalog.load("parameters")}
    for node in (pipelines["ingestion"] + pipelines["prior_graph"]).nodes:
        values |= {name: catalog.load(name) for name in node.inputs if name not in values}
        values |= node.run({name: values[name] for name in node.inputs})
    return values
