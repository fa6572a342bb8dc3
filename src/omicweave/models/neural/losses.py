"""PyTorch counterparts of `stats.likelihoods`: the inverse link, losses and loss gradients."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from omicweave.core.cohort import Outcome, OutcomeKind
from omicweave.stats.likelihoods import Link

MASKED_LOG_RISK = -1e4


def encode_targets(link: Link, outcome: Outcome) -> np.ndarray:
    """Return (n_subjects, 2) targets: class, standardized value or time; event indicator."""
    events = np.ones(len(outcome.values)) if outcome.events is None else outcome.events
    values = (outcome.values - link.mean) / link.scale
    return np.column_stack([values, events]).astype(np.float32)


def apply_inverse_link(link: Link, outputs: Tensor) -> Tensor:
    """Convert `outputs` to predictions differentiably, like `Link.to_predictions`."""
    if link.kind == "multiclass":
        return outputs.softmax(dim=1)
    return outputs.sigmoid() if link.kind == "binary" else outputs * link.scale + link.mean


def compute_losses(kind: OutcomeKind, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted loss of each model: cross-entropy, half squared error or Cox loss.

    Parameters
    ----------
    kind : OutcomeKind
        Kind of the outcome.
    outputs : Tensor of shape (n_models, n_outputs, n_subjects)
        Decision scores.
    targets : Tensor of shape (n_models, n_subjects, 2)
        Targets from `encode_targets`.
    weights : Tensor of shape (n_models, n_subjects)
        Sample weights; 0 marks padding.

    Returns
    -------
    losses : Tensor of shape (n_models,)
        Weighted sums over subjects.
    """
    return (_compute_sample_losses(kind, outputs, targets, weights) * weights).sum(dim=1)


def compute_loss_gradients(
    kind: OutcomeKind, outputs: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """Compute the gradient of `compute_losses` with respect to `outputs`.

    The arguments are those of `compute_losses`. The gradient is the weighted difference of expected
    and observed values, and has the shape of `outputs`.
    """
    values, events = targets.unbind(dim=2)
    if kind == "multiclass":
        classes = torch.arange(outputs.shape[1], device=outputs.device).unsqueeze(1)
        observed = (values.unsqueeze(1) == classes).to(outputs.dtype)
        return (outputs.softmax(dim=1) - observed) * weights.unsqueeze(1)
    scores = outputs.squeeze(1)
    if kind == "survival":
        observed = events * weights
        log_increments = observed.log() - _compute_log_risk_sums(scores, values, weights > 0)
        log_hazards = scores + _compute_log_risk_sums(log_increments, -values, observed > 0)
        return (log_hazards.exp().where(weights > 0, 0) - observed).unsqueeze(1)
    expected = scores.sigmoid() if kind == "binary" else scores
    return ((expected - values) * weights).unsqueeze(1)


def _compute_sample_losses(
    kind: OutcomeKind, outputs: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    values, events = targets.unbind(dim=2)
    if kind == "multiclass":
        return cross_entropy(outputs, values.long(), reduction="none")
    scores = outputs.squeeze(1)
    if kind == "binary":
        return binary_cross_entropy_with_logits(scores, values, reduction="none")
    if kind == "continuous":
        return (scores - values).square() / 2
    return events * (_compute_log_risk_sums(scores, values, weights > 0) - scores)


def _compute_log_risk_sums(log_risks: Tensor, times: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the log-sum-exp of `log_risks` over each subject's risk set (Breslow ties)."""
    sorted_times, order = (-times).sort(dim=1, stable=True)
    cumulative = (
        log_risks.masked_fill(~valid_mask, MASKED_LOG_RISK).gather(1, order).logcumsumexp(dim=1)
    )
    return cumulative.gather(1, torch.searchsorted(sorted_times, -times, right=True) - 1)
