"""NVIDIA's GPUs."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from stepbench.attach.stepbench_inside import marking
from stepbench.hardware.backend import Card, Found, Reading, or_none, visible
from stepbench.hardware.tool import Tool
from stepbench.hardware.torch_cuda import TorchCuda


class _Nsight(Tool):
    def limit(self, architecture: str) -> str | None:
        if float(architecture) < 7.5 and re.match(r"202[6-9]|20[3-9]", self.version()):
            return "its releases from 2026 on need compute capability 7.5; use an earlier one"
        return None


class _Nvprof(Tool):
    def limit(self, architecture: str) -> str | None:
        return "it refuses compute capability 8.0 and up; use nsys" if float(architecture) >= 8 else None


class Cuda(TorchCuda):
    vendor = "nvidia"
    library_names = ("cuda", "cudnn", "nccl")
    driver_files = ("/dev/nvidia-uvm",)
    visibility_variables = ("CUDA_VISIBLE_DEVICES",)
    tuning_variables = ("(NCCL|CUDA|CUBLAS|CUBLASLT|CUDNN|NVTE|DISABLE_ADDMM)_.*", "NVIDIA_TF32_OVERRIDE")
    # As NVML numbers the GPUs that are recorded and locked.
    default_variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    # cuBLAS is deterministic only with a fixed workspace.
    deterministic_variables = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    out_of_memory = ("_STATUS_ALLOC_FAILED",)
    # As collected in stas00/ml-engineering and pytorch/torchtitan.
    peak_tflops = {
        r"MIG": {},
        r"V100.*PCIE": {"fp32": 14, "fp16": 112},
        r"V100.*SXM2": {"fp32": 15.7, "fp16": 125},
        r"\bA100\b": {"fp32": 19.5, "tf32": 156, "fp16": 312, "bf16": 312},
        r"\bH100 PCIe": {"fp32": 51, "tf32": 378, "fp16": 756, "bf16": 756},
        r"\bH100.*(HBM3|SXM)|\bH200$": {"fp32": 67, "tf32": 494.5, "fp16": 989, "bf16": 989},
        r"\bB200\b": {"fp32": 75, "tf32": 1125, "fp16": 2250, "bf16": 2250},
        r"\bL4$": {"fp32": 30.3, "tf32": 60, "fp16": 121, "bf16": 121},
        r"\bL40S\b": {"fp32": 91.6, "tf32": 183, "fp16": 362, "bf16": 362},
    }

    # Products with a bias take their own path through the Lt library.
    blas_variables = {
        "cublas": {"TORCH_BLAS_PREFER_CUBLASLT": "0", "DISABLE_ADDMM_CUDA_LT": "1"},
        "cublaslt": {"TORCH_BLAS_PREFER_CUBLASLT": "1", "DISABLE_ADDMM_CUDA_LT": "0"},
    }
    torch_blas_names = {"cublas": "cublas", "cublaslt": "cublaslt"}

    tools = (
        # The default end of the range would send SIGTERM, and without `node` a CUDA graph hides its kernels.
        _Nsight(
            "nsys",
            vendor,
            "profile --trace=cuda,nvtx --sample=none --cuda-graph-trace=node --output=OUT/capture",
            "*.nsys-rep",
            "--capture-range=cudaProfilerApi --capture-range-end=stop",
        ),
        # NCCL's kernels wait for their peers, and would hang while ncu runs one kernel at a time.
        _Nsight(
            "ncu",
            vendor,
            "--target-processes all --metrics gpu__time_duration.sum --kernel-name regex:^(?!nccl) "
            "--export OUT/capture",
            "*.ncu-rep",
            "--profile-from-start off",
            note="NCCL's kernels are left out, as ncu would make them hang",
        ),
        _Nvprof(
            "nvprof",
            vendor,
            "--profile-child-processes --print-gpu-trace --csv --normalized-time-unit ns "
            "--log-file OUT/capture.%p.csv",
            "capture.*.csv",
            "--profile-from-start off",
        ),
    )
    automatic_tool = "nsys"
    tool_refusals = (
        "ERR_NVGPUCTRPERM",
        "does not have permission to (access|profile)",
        "[Pp]rofiling is not supported",
        "nvprof is not supported on devices",
    )

    def find(self, env: Mapping[str, str]) -> Found | None:
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError:
            return None
        try:
            cards = []
            for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
                uuid = pynvml.nvmlDeviceGetUUID(handle)
                major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
                cards.append(Card(pynvml.nvmlDeviceGetName(handle), uuid, uuid, f"{major}.{minor}"))
            return Found(visible(cards, env.get("CUDA_VISIBLE_DEVICES")), pynvml.nvmlSystemGetDriverVersion())
        finally:
            pynvml.nvmlShutdown()

    def is_built_in(self, build: Mapping[str, Any]) -> bool:
        return bool(build.get("cuda") and not build.get("hip"))

    def serves(self, torch: Any, device: Any) -> bool:
        return super().serves(torch, device) and not torch.version.hip

    def lacks(self, torch: Any, device: Any, precision: str) -> str | None:
        if precision in ("tf32", "bf16") and (card := torch.cuda.get_device_properties(device)).major < 8:
            return f"the {card.name} has no {precision} arithmetic"
        return None

    def sensor_id(self, torch: Any, device: Any) -> str:
        return f"GPU-{torch.cuda.get_device_properties(device).uuid}"

    def read(self, gpu_id: str) -> Reading:
        nvml = _Nvml(gpu_id)
        causes = {"its power limit": "POWER", "heat": "THERMAL"}
        throttled = {cause: or_none(nvml.violation_ns, policy) for cause, policy in causes.items()}
        return Reading(time.monotonic(), or_none(nvml.joules), time.monotonic_ns(), throttled)

    def is_in_use(self, gpu_id: str) -> bool:
        return bool(or_none(_Nvml(gpu_id).processes))

    def recording(self, torch: Any, device: Any, meet: Callable[[], None]) -> AbstractContextManager[None]:
        return marking.for_nvidia(torch, meet)


class _Nvml(NamedTuple):
    uuid: str

    def _ask(self, what: str, *arguments: object) -> Any:
        import pynvml

        pynvml.nvmlInit()
        return getattr(pynvml, f"nvmlDeviceGet{what}")(
            pynvml.nvmlDeviceGetHandleByUUID(self.uuid), *arguments
        )

    def joules(self) -> float:
        return self._ask("TotalEnergyConsumption") / 1000

    def violation_ns(self, policy: str) -> float:
        import pynvml

        return self._ask("ViolationStatus", getattr(pynvml, f"NVML_PERF_POLICY_{policy}")).violationTime

    def processes(self) -> list[Any]:
        return self._ask("ComputeRunningProcesses")
