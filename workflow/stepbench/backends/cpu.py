"""The host's processor."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from stepbench.backends.base import Backend

_NATIVE_FLAGS: dict[str, set[str]] = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "fp8": set(),
}


class Cpu(Backend):
    vendor = None
    device_type = "cpu"
    collectives = "gloo"
    tuning_variables = ("(GLOO|OMP|GOMP|KMP|MKL|ONEDNN|DNNL|MALLOC)_.*",)
    out_of_memory = (r"\bMemoryError\b", "can't allocate memory", "Cannot allocate memory", "std::bad_alloc")

    def libraries(self, torch: Any) -> dict[str, str]:
        return {"cpu_instructions": torch.backends.cpu.get_cpu_capability()}

    def peak_memory_mb(self, torch: Any, device: Any) -> float:
        # getrusage would count the peak of the process that started this one.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10

    def lacks(self, torch: Any, device: Any, precision: str) -> str | None:
        return "tf32 is a mode of GPUs; a CPU would compute in fp32" if precision == "tf32" else None

    def emulates(self, precision: str) -> bool:
        flags = _NATIVE_FLAGS.get(precision)
        return flags is not None and flags.isdisjoint(Path("/proc/cpuinfo").read_text().split())
