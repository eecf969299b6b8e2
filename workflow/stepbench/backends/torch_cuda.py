"""What the back ends that torch drives through `torch.cuda` have in common."""

from __future__ import annotations

import os
from typing import Any

from stepbench.backends.base import Backend, or_none


class TorchCuda(Backend):
    device_type = "cuda"
    collectives = "nccl"
    profiler_activity = "CUDA"
    has_tunable_op = True

    library_names: tuple[str, str, str]
    """The vendor's names for its runtime, and for its counterparts of cuDNN and NCCL."""
    torch_blas_names: dict[str, str]
    """Torch's name for each library in `blas_variables`."""

    def libraries(self, torch: Any) -> dict[str, str]:
        runtime, convolutions, collectives = self.library_names
        versions = {
            runtime: torch.version.hip or torch.version.cuda,
            convolutions: torch.backends.cudnn.version(),
        }
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            versions[collectives] = ".".join(map(str, torch.cuda.nccl.version()))
        return {library: str(version) for library, version in versions.items()}

    def set_precision(self, torch: Any, precision: str) -> None:
        """Sets the TF32 flags. `fp32` covers convolutions too, which would use TF32 and pass the fp32 peak.

        These older flags set the newer ones as well, so a user's code may go on to read either.
        """
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.allow_tf32 = precision != "fp32"
        if precision == "fp32" and hasattr(torch.backends, "fp32_precision"):
            # The older flag only leaves these two to `torch.backends.fp32_precision`, which a script may set.
            torch.backends.cudnn.conv.fp32_precision = torch.backends.cudnn.rnn.fp32_precision = "ieee"

    def uses_tf32(self, torch: Any) -> bool:
        return self._has_tf32(torch) and _allows_tf32(torch.backends.cuda.matmul, torch)

    def convolves_in_tf32(self, torch: Any) -> bool:
        flags = getattr(torch.backends.cudnn, "conv", torch.backends.cudnn)
        return self._has_tf32(torch) and _allows_tf32(flags, torch)

    def prefer_blas(self, torch: Any, library: str) -> None:
        torch.backends.cuda.preferred_blas_library(self.torch_blas_names[library])

    def blas_in_effect(self, torch: Any) -> str:
        name = str(torch.backends.cuda.preferred_blas_library()).rpartition(".")[2].lower()
        return next((ours for ours, theirs in self.torch_blas_names.items() if theirs == name), name)

    def _has_tf32(self, torch: Any) -> bool:
        """Says whether the current card has that mode. Torch's flags allow it on one that has not, too."""
        return not (torch.cuda.is_initialized() and or_none(self.lacks, torch, None, "tf32"))


def _allows_tf32(flags: Any, torch: Any) -> bool:
    """Says whether TF32 is on. Torch has two flags, and reading the older raises once the newer is set."""
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    if hasattr(torch.backends, "fp32_precision"):
        return bool(flags.fp32_precision == "tf32")
    return bool(flags.allow_tf32)
