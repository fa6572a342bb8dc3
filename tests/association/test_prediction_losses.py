import numpy as np
import pytest
from sklearn.metrics import log_loss

from omicweave.association.prediction_losses import LogisticLoss
from omicweave.core.cohort import Outcome

RNG = np.random.default_rng(0)
ETA, SAMPLE_WEIGHTS = RNG.standard_normal((200, 1)), np.full((200, 1), 1 / 200)


def test_binary_loss_matches_log_loss():
    y = (ETA[:, 0] + RNG.standard_normal(200) > 0.5).astype(float)
    loss = LogisticLoss(Outcome("binary", y, ("no", "yes")), SAMPLE_WEIGHTS, ETA)
    loss_value = [loss.update_parameters(ETA) for _ in range(60)][-1]
    probability = 1 / (1 + np.exp(-ETA[:, 0] - np.diff(loss.intercepts.ravel())))
    assert probability.mean() == pytest.approx(y.mean(), abs=1e-6)
    assert loss_value == pytest.approx(log_loss(y, probability) / 2, abs=1e-6)
    np.testing.assert_allclose(
        loss.compute_working_residual(ETA)[:, 0], 4 * (y - probability), atol=1e-6
    )


def test_multiclass_loss_recovers_class_order():
    severity = np.digitize(ETA[:, 0] + RNG.standard_normal(200), [-0.7, 0.7])
    outcome = Outcome("multiclass", np.array([1.0, 2.0, 0.0])[severity], ("AD", "HC", "MCI"))
    loss = LogisticLoss(outcome, SAMPLE_WEIGHTS, ETA)
    loss_values = [loss.update_parameters(ETA) for _ in range(30)]
    assert np.all(np.diff(loss_values) <= 1e-12)
    assert np.argsort(loss.class_coefficients.ravel()).tolist() == [1, 2, 0]
