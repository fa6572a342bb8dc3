"""Nodes of the `prediction` pipeline."""

from typing import Any

import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.parameters.evaluation import PredictionParameters


def score_new_subjects(
    model: Any,
    macbxdp_model: Any,
    layers: Any,
    subjects: Any,
    gene_names: Any,
    parameters: PredictionParameters,
) -> list[pd.DataFrame | Skipped]:
    """Return the prediction, contribution, feature and association tables of new subjects."""
    if not layers:
        raise UserError("The catalog has no `new_layers`; list the new subjects' files there.")

    from omicweave.predict import score_files

    return score_files(model, macbxdp_model, layers, subjects, gene_names, parameters)
