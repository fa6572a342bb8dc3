import pytest
import torch

import omicweave
from omicweave.core.device import get_torch_device
from omicweave.core.errors import UserError
from tests.toy import make_toy_cohort, make_toy_prior


@pytest.mark.parametrize("name", ["mps", "mps:0", "meta", "gpu", ""])
def test_unsupported_device_is_rejected_before_allocation(name, monkeypatch):
    monkeypatch.setattr(torch, "empty", lambda *args, **kwargs: None)
    with pytest.raises(UserError, match=f"is '{name}', which omicweave does not support"):
        get_torch_device(name)


@pytest.mark.parametrize("device", ["cpu", "cpu:0", torch.device("cpu")])
def test_cpu_is_accepted(device):
    assert get_torch_device(device).type == "cpu"


@pytest.mark.parametrize(
    "name", ["Weave", "TransFuse", "TransFuseScratch", "MoFNet", "Mogonet", "MLP"]
)
def test_predictors_reject_mps(name):
    arguments = [] if name in ("Mogonet", "MLP") else [make_toy_prior()]
    predictor = getattr(omicweave, name)(*arguments, device="mps")
    with pytest.raises(UserError, match="'mps', which omicweave does not support"):
        predictor.fit(make_toy_cohort(60))
    with pytest.raises(UserError, match="'mps', which omicweave does not support"):
        omicweave.compare(make_toy_cohort(60, missing=0), {name: predictor}, folds=2)
