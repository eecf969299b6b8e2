"""What the back ends that torch drives through `torch.cuda` have in common."""

from typing import Any

from stepbench.hardware.backend import Backend
from stepbench.worker import tf32


class TorchCuda(Backend):
    device_type = "cuda"
    collectives = "nccl"
    profiler_activity = "CUDA"
    has_tunable_op = True

    library_names: tuple[str, str, str]
    """Of the runtime, of what torch calls cuDNN, and of what it calls NCCL."""
    torch_blas_names: dict[str, str]
    """What torch calls each of `blas_variables`."""

    def libraries(self, torch: Any) -> dict[str, str]:
        runtime, convolutions, collectives = self.library_names
        versions = {
            runtime: torch.version.hip or torch.version.cuda,
            convolutions: torch.backends.cudnn.version(),
        }
        if torch.distributed.is_initialized():
            versions[collectives] = ".".join(map(str, torch.cuda.nccl.version()))
        return {library: str(version) for library, version in versions.items()}

    def set_precision(self, torch: Any, precision: str) -> None:
        tf32.allow(torch, precision)

    def uses_tf32(self, torch: Any) -> bool:
        return tf32.is_on(torch)

    def prefer_blas(self, torch: Any, library: str) -> None:
        torch.backends.cuda.preferred_blas_library(self.torch_blas_names[library])

    def blas_in_effect(self, torch: Any) -> str:
        name = str(torch.backends.cuda.preferred_blas_library()).rpartition(".")[2].lower()
        return next((ours for ours, theirs in self.torch_blas_names.items() if theirs == name), name)
