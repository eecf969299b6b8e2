"""NVIDIA's GPUs."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from stepbench.backends.base import Card, Found, Sheet, Throttling, or_none, tflops, visible
from stepbench.backends.tool import Tool
from stepbench.backends.torch_cuda import TorchCuda

_A100, _H100 = tflops(19.5, 156, 312), tflops(67, 494.5, 989, 1979)
_H100_PCIE, _H100_NVL = tflops(51, 378, 756, 1513), tflops(60, 417.5, 835.5, 1670.5)
_KERNELS_GPUS = Path("/proc/driver/nvidia/gpus")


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
    # This makes CUDA number the GPUs as NVML does, by which they are recorded and locked.
    default_variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    # cuBLAS is deterministic only with a fixed workspace.
    deterministic_variables = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    out_of_memory = (
        "_STATUS_ALLOC_FAILED",
        "_(DEVICE|HOST)_ALLOCATION_FAILED",
        r"Failed to CUDA (host )?[cm]?alloc",
    )
    sheets = (
        Sheet("V100S", r"V100S\b", 32, 1134, tflops(16.4, 0, 130, bf16=0), "V100 datasheet"),
        Sheet("V100 32GB PCIe", r"V100.*PCIE.*32GB", 32, 900, tflops(14, 0, 112, bf16=0), "V100 datasheet"),
        Sheet("V100 PCIe", r"V100.*PCIE", 16, 900, tflops(14, 0, 112, bf16=0), "V100 datasheet"),
        Sheet("V100 32GB", r"V100.*SXM2.*32GB", 32, 900, tflops(15.7, 0, 125, bf16=0), "V100 datasheet"),
        Sheet("V100", r"V100.*SXM2", 16, 900, tflops(15.7, 0, 125, bf16=0), "V100 datasheet"),
        Sheet("T4", r"\bT4G?$", 16, 320, tflops(8.1, 0, 65, bf16=0), "Turing whitepaper"),
        Sheet("A100 40GB", r"\bA100\b.*(40GB|PG509-200)", 40, 1555, _A100, "A100 datasheet"),
        Sheet("A100 PCIe", r"\bA100\b.*PCIe", 80, 1935, _A100, "A100 datasheet"),
        Sheet("A100", r"\bA100\b", 80, 2039, _A100, "A100 datasheet"),
        Sheet("A10G", r"\bA10G\b", 24, 600, tflops(35, 35, 70), "A10G datasheet for AWS"),
        Sheet("A40", r"\bA40$", 48, 696, tflops(37.4, 74.8, 149.7), "A40 datasheet"),
        Sheet("L4", r"\bL4$", 24, 300, tflops(30.3, 60, 121, 242), "L4 datasheet"),
        Sheet("L40S", r"\bL40S\b", 48, 864, tflops(91.6, 183, 362, 733), "L40S datasheet"),
        Sheet("RTX 4090", r"\b4090$", 24, 1008, tflops(82.6, 82.6, 165.2, 330.3), "Ada whitepaper"),
        Sheet("RTX 5090", r"\b5090$", 32, 1792, tflops(104.8, 104.8, 209.5, 419), "RTX Blackwell whitepaper"),
        Sheet("H100 NVL", r"\bH100 NVL", 94, 3900, _H100_NVL, "H100 datasheet"),
        Sheet("H100 PCIe", r"\bH100 PCIe", 80, 2000, _H100_PCIE, "H100 datasheet"),
        Sheet("H100", r"\bH100.*(HBM3|SXM)", 80, 3350, _H100, "H100 datasheet"),
        Sheet("H800 PCIe", r"\bH800 PCIe", 80, 2000, _H100_PCIE, "H800 datasheet"),
        Sheet("H800", r"\bH800($|.*SXM)", 80, 3350, _H100, "H800 datasheet"),
        Sheet(
            "H20", r"\bH20$", 96, 4000, tflops(44, 74, 148, 296), "press reports; torchtitan agrees on bf16"
        ),
        Sheet("H200 NVL", r"\bH200 NVL", 141, 4800, _H100_NVL, "H200 datasheet"),
        Sheet("H200", r"\bH200$", 141, 4800, _H100, "H200 datasheet"),
        Sheet("GH200 144GB", r"\bGH200 144G", 144, 4900, _H100, "GH200 datasheet"),
        Sheet("GH200", r"\bGH200\b", 96, 4000, _H100, "GH200 datasheet"),
        Sheet("B200", r"\bB200\b", 180, 7700, tflops(75, 1125, 2250, 4500), "Blackwell datasheet"),
        Sheet("GB200", r"\bGB200\b", 186, 8000, tflops(80, 1250, 2500, 5000), "Blackwell datasheet"),
    )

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
        # By default ncu locks the GPU's clocks, which stay locked if it is killed, and empties its caches.
        _Nsight(
            "ncu",
            vendor,
            "--target-processes all --metrics gpu__time_duration.sum --kernel-name regex:^(?!nccl) "
            "--clock-control none --cache-control none --export OUT/capture",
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
        "failed to connect to the CUDA driver",
        "Failed to initialize the profiler",
        # Such an nsys records, and cannot make a report of it.
        "importer binary and its dependencies were not found|Unable to retrieve the importer version",
    )

    def find(self, env: Mapping[str, str]) -> Found | None:
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError_LibRmVersionMismatch:
            # This lasts from a driver's upgrade to a reboot, and must not pass for a machine without a GPU.
            cards = visible(list(_cards_of_the_kernel()), env.get("CUDA_VISIBLE_DEVICES"))
            return Found(cards, "unlike its libraries")
        except pynvml.NVMLError:
            return None
        try:
            # CUDA leaves out a card that this process may not use, for which NVML raises an error.
            found = filter(None, (or_none(_card, index) for index in range(pynvml.nvmlDeviceGetCount())))
            cards, slices = [], []
            for card, own_slices in found:
                # Of a divided card, CUDA takes the first slice.
                cards.append(own_slices[0]._replace(uuid=card.uuid) if own_slices else card)
                slices += own_slices
            selected = visible(cards, env.get("CUDA_VISIBLE_DEVICES"), slices)
            return Found(selected, pynvml.nvmlSystemGetDriverVersion())
        finally:
            pynvml.nvmlShutdown()

    def is_built_in(self, build: Mapping[str, Any]) -> bool:
        return bool(build.get("cuda") and not build.get("hip"))

    def serves(self, torch: Any, device: Any) -> bool:
        return super().serves(torch, device) and not torch.version.hip

    def lacks(self, torch: Any, device: Any, precision: str) -> str | None:
        if least := {"tf32": (8, 0), "bf16": (8, 0), "fp8": (8, 9)}.get(precision):
            card = torch.cuda.get_device_properties(device)
            return (
                f"the {card.name} has no {precision} arithmetic" if (card.major, card.minor) < least else None
            )
        return None

    def sensor_id(self, torch: Any, device: Any) -> str:
        return f"GPU-{torch.cuda.get_device_properties(device).uuid}"

    def joules(self, gpu_id: str) -> float | None:
        return or_none(_Nvml(gpu_id).joules)

    def throttling(self, gpu_id: str) -> Throttling:
        causes = {"its power limit": "POWER", "heat": "THERMAL"}
        spent = {cause: or_none(_Nvml(gpu_id).violation_ns, policy) for cause, policy in causes.items()}
        return Throttling(time.monotonic_ns(), {cause: ns for cause, ns in spent.items() if ns is not None})

    def is_in_use(self, gpu_id: str) -> bool:
        return bool(or_none(_Nvml(gpu_id).processes))

    @contextmanager
    def recording(self, torch: Any, device: Any, meet: Callable[[], None]) -> Iterator[None]:
        torch.cuda.profiler.start()
        meet()
        yield
        meet()  # One nsys may record all ranks, and the first to stop it would cut off the others.
        torch.cuda.profiler.stop()


def _card(index: int) -> tuple[Card, list[Card]]:
    """Gives a card, and its slices if it is divided with MIG."""
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    architecture = ".".join(map(str, pynvml.nvmlDeviceGetCudaComputeCapability(handle)))
    places = range(or_none(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    slices = filter(None, (or_none(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, n) for n in places))

    def described(device: Any) -> Card:
        uuid = pynvml.nvmlDeviceGetUUID(device)
        return Card(pynvml.nvmlDeviceGetName(device), uuid, uuid, architecture)

    return described(handle), list(map(described, slices))


def _cards_of_the_kernel() -> Iterator[Card]:
    for file in sorted(_KERNELS_GPUS.glob("*/information")):
        found = dict(re.findall(r"(?m)^([^:\n]+):[ \t]*(.*)$", or_none(file.read_text) or ""))
        uuid = found.get("GPU UUID", file.parent.name)
        yield Card(found.get("Model", "NVIDIA GPU"), uuid, uuid, architecture="")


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
