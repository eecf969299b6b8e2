"""AMD's GPUs."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from stepbench.backends.base import Card, Found, Sheet, Throttling, or_none, tflops, visible
from stepbench.backends.tool import Tool
from stepbench.backends.torch_cuda import TorchCuda

MARK_KERNEL = "spin_kernel"
"""The kernel that `torch.cuda._sleep` launches."""
ROCTX = "STEPBENCH_ROCTX"
"""The variable that names the library through which a rank resumes and pauses rocprofv3."""
_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class _Rocprof(Tool):
    def limit(self, architecture: str) -> str | None:
        return None if re.fullmatch(r"gfx(8..|90[068a]|94.)", architecture) else "use rocprofv3"

    def target(self, argv: list[str], out: Path) -> list[str]:
        """Wraps the command in a script, as rocprof joins its arguments and has a shell re-split them."""
        (script := out.with_name(f"{out.name}.sh")).write_text(f"exec {shlex.join(argv)}\n")
        return ["/bin/sh", str(script)]


class _RocprofV3(Tool):
    def command(self, out: Path, steps_are_marked: bool) -> tuple[list[str], dict[str, str]]:
        words, variables = super().command(out, steps_are_marked)
        roctx = self.program().resolve().parent.parent / "lib" / "librocprofiler-sdk-roctx.so"
        if steps_are_marked and roctx.exists() and "--selected-regions" in self.ask("--help"):
            # Releases before March 2026 notice a region only if they trace markers, and else record nothing.
            words += ["--selected-regions", "--marker-trace"]
            variables[ROCTX] = str(roctx)
        return [*words, "--"], variables


class Rocm(TorchCuda):
    vendor = "amd"
    library_names = ("rocm", "miopen", "rccl")
    driver_files = ("/dev/kfd",)
    visibility_variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    tuning_variables = (
        "(NCCL|RCCL|MSCCL|HIP|HSA|ROCBLAS|HIPBLASLT|MIOPEN|DISABLE_ADDMM)_.*",
        "GPU_MAX_HW_QUEUES",
    )
    out_of_memory = (
        "_STATUS_ALLOC_FAILED",
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
        "miopenStatusAllocFailed",
        "rocblas_status_memory_error",
        r"Failed to HIP (host )?[cm]?alloc",
    )
    # A card has 24 hardware queues, and HIP gives each process up to 4.
    most_processes = 6
    # An MI250 shows each of its two dies as a device. The fp32 peaks are those of the matrix cores.
    sheets = (
        Sheet("MI100", r"\bMI100\b", 32, 1229, tflops(46.1, 0, 184.6, bf16=92.3), "MI100 datasheet"),
        Sheet("MI210", r"\bMI210\b", 64, 1638, tflops(45.3, 0, 181), "MI210 datasheet"),
        Sheet("MI250X", r"\bMI250X\b", 64, 1638, tflops(47.9, 0, 191.5), "MI200 datasheet"),
        Sheet("MI250", r"\bMI250\b", 64, 1638, tflops(45.3, 0, 181), "MI200 datasheet"),
        Sheet("MI300A", r"\bMI300A\b", 128, 5300, tflops(122.6, 490.3, 980.6, 1961), "MI300A datasheet"),
        Sheet("MI300X", r"\bMI300X\b", 192, 5300, tflops(163.4, 653.7, 1307, 2615), "MI300X datasheet"),
        Sheet("MI325X", r"\bMI325X\b", 256, 6000, tflops(163.4, 653.7, 1307, 2615), "MI325X datasheet"),
        Sheet("MI355X", r"\bMI355X\b", 288, 8000, tflops(157.3, 0, 2516.6, 5033), "MI355X datasheet"),
    )

    # Products with a bias take their own path through the Lt library, and rocBLAS may itself call hipBLASLt.
    blas_variables = {
        library: {
            "TORCH_BLAS_PREFER_HIPBLASLT": on,
            "ROCBLAS_USE_HIPBLASLT": on,
            "DISABLE_ADDMM_HIP_LT": off,
            "DISABLE_ADDMM_CUDA_LT": off,
        }
        for library, on, off in (("rocblas", "0", "1"), ("hipblaslt", "1", "0"))
    }
    torch_blas_names = {"rocblas": "cublas", "hipblaslt": "cublaslt"}

    tools = (
        _Rocprof("rocprof", vendor, "--stats -o OUT/capture.csv", "capture.csv", mark=MARK_KERNEL),
        _RocprofV3(
            "rocprofv3",
            vendor,
            "--kernel-trace --stats --output-format csv -d OUT -o %pid%",
            "**/*_kernel_trace.csv",
            mark=MARK_KERNEL,
        ),
    )
    automatic_tool = "rocprofv3"
    # A torch that brings its own copy of the tracing library locks out a rocprofv3 from another.
    tool_refusals = (
        "outside of valid rocprofiler configuration period",
        "ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED",
    )

    def find(self, env: Mapping[str, str]) -> Found:
        cards = visible(list(_cards()), env.get("ROCR_VISIBLE_DEVICES"))
        cards = visible(cards, env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES")))
        module = Path("/sys/module/amdgpu/version")
        return Found(cards, module.read_text().strip() if module.exists() else platform.release())

    def is_built_in(self, build: Mapping[str, Any]) -> bool:
        return bool(build.get("hip"))

    def serves(self, torch: Any, device: Any) -> bool:
        return super().serves(torch, device) and bool(torch.version.hip)

    def lacks(self, torch: Any, device: Any, precision: str) -> str | None:
        if precision not in ("tf32", "fp8"):
            return None
        card = torch.cuda.get_device_properties(device)
        has_it = card.gcnArchName.startswith(
            ("gfx94", "gfx95", "gfx12") if precision == "fp8" else ("gfx94", "gfx95")
        )
        return None if has_it else f"the {card.name} has no {precision} arithmetic"

    def sensor_id(self, torch: Any, device: Any) -> str:
        card = torch.cuda.get_device_properties(device)
        return f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"

    def joules(self, gpu_id: str) -> float | None:
        return or_none(_AmdSmi(gpu_id).joules)

    def throttling(self, gpu_id: str) -> Throttling | None:
        counts = or_none(_AmdSmi(gpu_id).violations) or {}
        if "acc_counter" not in counts:
            return None
        causes = {"its power limit": "acc_ppt_pwr", "heat": "acc_socket_thrm"}
        spent = {cause: counts[key] for cause, key in causes.items() if key in counts}
        return Throttling(counts["acc_counter"], spent)

    def is_in_use(self, gpu_id: str) -> bool:
        return bool(or_none(_AmdSmi(gpu_id).processes))

    @contextmanager
    def recording(self, torch: Any, device: Any, meet: Callable[[], None]) -> Iterator[None]:
        def mark() -> None:
            torch.cuda._sleep(1)
            torch.cuda.synchronize(device)

        roctx = ctypes.CDLL(os.environ[ROCTX]) if ROCTX in os.environ else None
        if roctx:
            roctx.roctxProfilerResume(ctypes.c_uint64(0))
        meet()
        mark()
        yield
        mark()
        if roctx:
            roctx.roctxProfilerPause(ctypes.c_uint64(0))


def _cards() -> Iterator[Card]:
    for node in sorted(_KFD_NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        try:
            lines = (node / "properties").read_text().splitlines()
        except OSError:  # a GPU that this container may not use
            continue
        found = defaultdict(int, {key: int(value) for key, value in map(str.split, lines)})
        if found["simd_count"]:
            product = Path(f"/sys/class/drm/renderD{found['drm_render_minor']}/device/product_name")
            name = product.read_text().strip() if product.exists() else ""
            place, target = found["location_id"], found["gfx_target_version"]
            yield Card(
                name or f"AMD GPU {found['device_id']:#x}",
                f"GPU-{found['unique_id']:016x}",
                f"{found['domain']:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}",
                f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}",
            )


class _AmdSmi(NamedTuple):
    address: str

    def _ask(self, what: str) -> Any:
        import amdsmi

        amdsmi.amdsmi_init()
        return getattr(amdsmi, f"amdsmi_get_{what}")(
            amdsmi.amdsmi_get_processor_handle_from_bdf(self.address)
        )

    def joules(self) -> float:
        count = self._ask("energy_count")
        return count["energy_accumulator"] * count["counter_resolution"] / 1e6

    def violations(self) -> dict[str, float]:
        return {key: count for key, count in self._ask("violation_status").items() if isinstance(count, int)}

    def processes(self) -> list[Any]:
        """Lists the processes with memory on this GPU. AMD SMI lists all that can see it."""
        return [each for each in self._ask("gpu_process_list") if each["memory_usage"]["vram_mem"]]
