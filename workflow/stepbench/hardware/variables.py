"""Which environment variables matter to a run."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from stepbench.masking import masked

_TUNING = re.compile(
    r"(NCCL|RCCL|MSCCL|GLOO|UCX|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|ATEN|TRITON|CUDA|CUBLAS|CUBLASLT|CUDNN"
    r"|NVTE|HIP|HSA|ROCBLAS|HIPBLASLT|MIOPEN|OMP|GOMP|KMP|MKL|ONEDNN|DNNL|MALLOC|MUSA|FLAGS|XLA)_.*"
    r"|NVIDIA_TF32_OVERRIDE|DISABLE_ADDMM_.*|GPU_MAX_HW_QUEUES|FI_PROVIDER|LD_PRELOAD"
)
_NOT_TUNING = re.compile(r".*_(VISIBLE_DEVICES|NUM_THREADS|HOME|PATH|ROOT|DIR)")


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of the user's shell that can change a run's speed. They enter run ids and records."""
    return masked(
        {
            name: PurePath(value).name if value.startswith("/") else value
            for name, value in sorted(environ.items())
            if _TUNING.fullmatch(name) and not _NOT_TUNING.fullmatch(name)
        }
    )
