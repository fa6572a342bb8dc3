"""Detection of distribution shift between training and new data; scores are not affected."""

import numpy as np
import pandas as pd

from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.preprocessing.alignment.feature_matching import FeatureMatch
from omicweave.preprocessing.scaling import TableEncoder

MAX_DRIFT_SUBJECTS = 100
MIN_SCALE_CHECK_SUBJECTS = 10
MAX_LAYER_MEAN_SHIFT = 0.75
MAX_SCALE_RATIO = 2
MAX_FEATURE_MEAN_SHIFT = 4
OUTLIER_Z_THRESHOLD = 20
OUTLIER_WARNING = (
    f"values over {OUTLIER_Z_THRESHOLD} training standard deviations away, which are used as "
    "measurements; if they are codes, list them under `missing`."
)


def detect_layer_drift(name: str, match: FeatureMatch, layer: Layer) -> list[str]:
    """Detect shifts in the mean or variance of a layer, or in individual feature means.

    Parameters
    ----------
    name : str
        Layer name, for messages.
    match : FeatureMatch
        Match of the training features to the new layer.
    layer : Layer
        New layer; its first `MAX_DRIFT_SUBJECTS` observed subjects are used.

    Returns
    -------
    list[str]
        At most one warning message.
    """
    training_features = match.training_schema.features
    subject_indices = np.flatnonzero(layer.observed_mask)[:MAX_DRIFT_SUBJECTS]
    values = match.read_aligned_values(layer.take(subject_indices))
    z_scores = (values - training_features["mean"].to_numpy()) / training_features["sd"].to_numpy()
    counts = np.isfinite(z_scores).sum(axis=0)
    if not counts.any():
        return []
    feature_names = training_features.index[counts > 0]
    z_scores, counts = z_scores[:, counts > 0], counts[counts > 0]
    shifts = np.abs(np.nanmean(z_scores, axis=0))
    shift_lower_bounds = shifts - 2 / np.sqrt(counts)
    hint = "check their units, log transform and normalisation, as the scores may be biased."

    if np.median(shift_lower_bounds) > MAX_LAYER_MEAN_SHIFT:
        return [
            f"Layer {name!r} is far from the training data's scale: a typical feature's mean is "
            f"{np.median(shifts):.3g} standard deviations away; {hint}"
        ]
    if match.training_schema.role == "variant":  # z-scores of rare variants are unstable
        return []
    if (has_min_count := counts >= MIN_SCALE_CHECK_SUBJECTS).any():
        scale_ratio = np.median(np.nanstd(z_scores[:, has_min_count], axis=0, ddof=1))
        if not 1 / MAX_SCALE_RATIO < scale_ratio < MAX_SCALE_RATIO:
            return [
                f"Layer {name!r} is far from the training data's scale: its features vary "
                f"{scale_ratio:.3g} times as much; {hint}"
            ]
    if (is_shifted := shift_lower_bounds > MAX_FEATURE_MEAN_SHIFT).any():
        return [
            f"Layer {name!r}: {is_shifted.sum()} features "
            f"({format_examples(feature_names[is_shifted])}) have a shifted mean; {hint}"
        ]
    return []


def find_outliers(match: FeatureMatch, values: np.ndarray) -> np.ndarray:
    """Flag the features with a value beyond `OUTLIER_Z_THRESHOLD` training deviations.

    Parameters
    ----------
    match : FeatureMatch
        Match of the training features to the new layer.
    values : ndarray of shape (n_subjects, n_features)
        Aligned values.

    Returns
    -------
    ndarray of shape (n_features,)
        True where a value is a likely missing-value code or typo; never for variants.
    """
    features = match.training_schema.features
    if match.training_schema.role == "variant":  # carriers of rare alleles are not outliers
        return np.zeros(len(features), bool)
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    z_scores = np.abs(extremes - features["mean"].to_numpy()) / features["sd"].to_numpy()
    return (z_scores > OUTLIER_Z_THRESHOLD).any(axis=0)


def detect_table_drift(kind: str, encoder: TableEncoder, table: pd.DataFrame) -> list[str]:
    """Detect missing columns, shifted means, outliers and unseen levels.

    Parameters
    ----------
    kind : str
        "covariates" or "exposures", for messages.
    encoder : TableEncoder
        Encoder fitted on the training subjects.
    table : DataFrame
        Covariates or exposures of the new subjects.

    Returns
    -------
    list[str]
        Sorted warning messages.
    """
    messages = []
    column_names = list(dict.fromkeys(name for name, _ in encoder.terms))
    if absent := [name for name in column_names if name not in table or table[name].isna().all()]:
        messages.append(
            f"The {kind} {format_examples(absent, 10)} are not in `new_subjects`, so they "
            "are imputed with the training mean."
        )
    z_scores = encoder.compute_z_scores(table)
    for (name, level), term_z_scores in zip(encoder.terms, z_scores.T, strict=True):
        if level is not None:
            continue
        if (mean_shift := abs(term_z_scores.mean())) > MAX_FEATURE_MEAN_SHIFT:
            messages.append(
                f"{name!r} is far from the training data's scale: its mean is {mean_shift:.3g} "
                "standard deviations away; check its units."
            )
        elif count := (np.abs(term_z_scores) > OUTLIER_Z_THRESHOLD).sum():
            messages.append(f"{name!r} has {count} {OUTLIER_WARNING}")
    for name in set(column_names) & set(encoder.levels) & set(table):
        observed_levels = set(table[name].dropna().astype(str))
        if unseen_levels := sorted(observed_levels - set(encoder.levels[name])):
            messages.append(
                f"{name!r} has values that the model has not seen "
                f"({format_examples(unseen_levels)}), which are imputed with the training mean; "
                f"the training levels are {format_examples(encoder.levels[name], 10)}."
            )
    return sorted(messages)
