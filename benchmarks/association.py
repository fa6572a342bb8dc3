"""Benchmarks of one MA-CBxDP fit against cca-zoo and the reference reweighted solver."""

import numpy as np

from benchmarks.timing import Benchmark
from omicweave.association.estimators import MACBxDP
from omicweave.association.prediction_losses import standardize_outcome
from omicweave.simulate.association import simulate_association
from reference.association_views import SINGLE_FIT_PARAMETERS, compute_mean_ccc, iter_adjusted_views
from reference.cca_zoo_process import SPAN_CCA, CcaZooProcess
from reference.reweighted_solver import MAX_ITERATIONS, ReweightedSolver

TRAINING_SUBJECT_COUNT, TEST_SUBJECT_COUNT = 800, 200
TIMED_ITERATIONS = 2


def iter_benchmarks(scale):
    """Yield the benchmarks for `10_000 * scale` variants.

    The omicweave time includes reading, covariate adjustment and scaling; the peers receive
    preprocessed matrices. SpanCCA is the fastest sparse method of cca-zoo, regardless of accuracy.
    The reweighted solver runs all 100 iterations on such data, so its time is extrapolated from two
    iterations and excludes its setup.
    """
    cohort = simulate_association(
        TRAINING_SUBJECT_COUNT + TEST_SUBJECT_COUNT, 10_000 * scale, seed=scale
    ).cohort
    train, test = map(cohort.take, np.split(np.arange(len(cohort)), [TRAINING_SUBJECT_COUNT]))
    (exposures, views), (_, test_views) = iter_adjusted_views(train, test)
    size = f"{TRAINING_SUBJECT_COUNT} x {10_000 * scale:,} x {exposures.shape[1]}"

    def run_omicweave():
        return MACBxDP(SINGLE_FIT_PARAMETERS).fit(train)

    def check_accuracy(model, peer_variates):
        assert model.solution_.converged
        assert model.score(test) >= compute_mean_ccc(peer_variates)

    def run_lower_bound():
        return [views[0].T @ views[2][:, :width] for width in (49, 12, 12)]

    with CcaZooProcess(views, test_views) as cca_zoo:
        yield Benchmark(
            "macbxdp_fit",
            size,
            run_omicweave,
            "cca-zoo SpanCCA",
            lambda: cca_zoo.predict_test_variates(*SPAN_CCA),
            check_agreement=check_accuracy,
            run_lower_bound=run_lower_bound,
            get_peer_cpu_time=cca_zoo.get_cpu_time,
        )

    reference_solver = ReweightedSolver(
        views[0], exposures, views[1:], standardize_outcome(train.target)
    )
    yield Benchmark(
        "macbxdp_oracle",
        size,
        run_omicweave,
        "reweighted solver, blocks of 200",
        lambda: reference_solver.run(TIMED_ITERATIONS),
        peer_units=TIMED_ITERATIONS / MAX_ITERATIONS,
        run_lower_bound=run_lower_bound,
    )
