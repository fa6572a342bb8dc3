"""Validation of the PyTorch device."""

import torch

from omicweave.core.errors import UserError

# The networks need `channel_shuffle` and `sparse.sampled_addmm`, which have no MPS kernels.
SUPPORTED_DEVICE_TYPES = ("cpu", "cuda")


def get_torch_device(name: str) -> torch.device:
    """Return the PyTorch device `name`, after allocating a test tensor on it.

    Raises
    ------
    UserError
        If the device type is unsupported or the allocation fails.
    """
    if str(name).partition(":")[0] not in SUPPORTED_DEVICE_TYPES:
        raise UserError(
            f"compute.device is '{name}', which omicweave does not support. "
            "Set the device to `cpu`, or to `cuda` or `cuda:<index>` for an NVIDIA GPU."
        )
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError) as error:  # a CPU-only build asserts
        cause = str(error).splitlines()[0]
        raise UserError(
            f"compute.device is '{name}', on which PyTorch cannot allocate ({cause}). "
            "Remove `gpu` from --env, or install a CUDA build of torch on a machine with a GPU."
        ) from error
    return device
