"""Benchmarks of cross-validated logistic lasso and elastic net paths against scikit-learn."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegressionCV

from benchmarks.timing import Benchmark
from omicweave.core.cohort import Outcome
from omicweave.models.linear.lasso_solver import LassoPath
from omicweave.stats.likelihoods import make_likelihood

N_FOLDS = 5
PENALTY_FRACTIONS = np.geomspace(0.9, 0.05, 10)


def iter_benchmarks(scale: int) -> Iterator[Benchmark]:
    rng, n, p = np.random.default_rng(0), 400 * scale, 1750
    X = rng.standard_normal((n, 10)) @ rng.normal(0, 0.15, (10, p)) + rng.standard_normal((n, p))
    X = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32)
    y = (X[:, :20] @ rng.normal(0, 0.5, 20) + rng.logistic(size=n) > 0).astype(float)
    yield make_path_benchmark(
        X, y, "lasso", 1.0, "newton-cd", peer_folds=N_FOLDS if scale == 1 else 2
    )
    yield make_path_benchmark(X, y, "elastic net", 0.5, "saga", peer_folds=2 if scale == 1 else 1)


def make_path_benchmark(X, y, penalty, l1_ratio, solver, peer_folds):
    """Benchmark the regularization path per fold, with equal penalties and folds on both sides."""
    n, p = X.shape
    train_masks = np.arange(n) % N_FOLDS != np.arange(N_FOLDS)[:, None]
    l1_penalties = PENALTY_FRACTIONS * np.abs((y - y.mean()) @ X).max() / n

    def run_omicweave():
        loss, losses = make_likelihood(Outcome("binary", y, ("no", "yes"))), []
        path = LassoPath(X.T, loss, train_masks.astype(float))
        for l1 in l1_penalties:
            path.solve(l1, l1 * (1 - l1_ratio) / l1_ratio)
            losses.append(loss.compute_loss(path.scores, ~train_masks) / (~train_masks).sum(axis=1))
        return np.transpose(losses)

    def run_peer():
        search = LogisticRegressionCV(
            alphas=l1_penalties * train_masks[0].sum() / l1_ratio,
            l1_ratios=np.array([l1_ratio]),
            cv=[(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in train_masks[:peer_folds]],
            solver=solver,
            scoring="neg_log_loss",
            tol=1e-3,
            max_iter=1000,
            refit=False,
            random_state=0,
        )
        return -search.fit(X, y).scores_[:, 0]

    def check_agreement(omicweave_losses, peer_losses):
        # At the smallest penalty, each solver is about 0.012 from the exact held-out loss.
        actual, expected = omicweave_losses[:peer_folds].mean(axis=0), peer_losses.mean(axis=0)
        np.testing.assert_allclose(actual, expected, atol=0.025)
        np.testing.assert_allclose(actual.min(), expected.min(), atol=0.005)

    def run_lower_bound():
        return [X.T @ train_masks.T.astype(np.float32) for _ in l1_penalties]

    size, peer_name = f"{penalty}, {n} x {p}", f"LogisticRegressionCV ({solver})"
    return Benchmark(
        "linear_paths",
        size,
        run_omicweave,
        peer_name,
        run_peer,
        N_FOLDS,
        peer_folds,
        check_agreement,
        run_lower_bound,
    )
