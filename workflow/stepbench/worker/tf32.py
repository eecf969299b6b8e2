"""Torch's two ways of allowing TF32. Reading the older flag raises once the newer one has been set."""

from __future__ import annotations

import os
from typing import Any


def allow(torch: Any, precision: str) -> None:
    """`fp32` holds for convolutions too, where PyTorch would use TF32 and so pass the fp32 peak.

    The older flags set the newer ones as well, so a user's code may go on to read either.
    """
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision != "fp32"


def is_on(torch: Any) -> bool:
    """For matrix products."""
    return _is_allowed(torch.backends.cuda.matmul, torch)


def is_on_for_convolutions(torch: Any) -> bool:
    return _is_allowed(getattr(torch.backends.cudnn, "conv", torch.backends.cudnn), torch)


def _is_allowed(flags: Any, torch: Any) -> bool:
    """The variable overrides torch's flags inside NVIDIA's libraries."""
    by_torch = (
        flags.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else flags.allow_tf32
    )
    return bool(by_torch) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
