"""Dense peak TFLOP/s by device, as collected in stas00/ml-engineering and pytorch/torchtitan."""

import re

# The first pattern that matches counts. An MI250 shows each of its two dies as a device.
# AMD's fp32 peaks are those of the matrix cores, which its GEMMs use, and not the vector units'.
_PEAKS: dict[str, dict[str, float]] = {
    r"MIG": {},
    r"V100.*PCIE": {"fp32": 14, "fp16": 112},
    r"V100.*SXM2": {"fp32": 15.7, "fp16": 125},
    r"\bA100\b": {"fp32": 19.5, "tf32": 156, "fp16": 312, "bf16": 312},
    r"\bH100 PCIe": {"fp32": 51, "tf32": 378, "fp16": 756, "bf16": 756},
    r"\bH100.*(HBM3|SXM)|\bH200$": {"fp32": 67, "tf32": 494.5, "fp16": 989, "bf16": 989},
    r"\bB200\b": {"fp32": 75, "tf32": 1125, "fp16": 2250, "bf16": 2250},
    r"\bL4$": {"fp32": 30.3, "tf32": 60, "fp16": 121, "bf16": 121},
    r"\bL40S\b": {"fp32": 91.6, "tf32": 183, "fp16": 362, "bf16": 362},
    r"\bMI100\b": {"fp32": 46.1, "fp16": 184.6, "bf16": 92.3},
    r"MI250X ?/ ?MI250": {},
    r"\bMI250X\b": {"fp32": 47.9, "fp16": 191.5, "bf16": 191.5},
    r"\bMI250\b": {"fp32": 45.3, "fp16": 181, "bf16": 181},
    r"\bMI3(00|25)X\b": {"fp32": 163.4, "tf32": 653.7, "fp16": 1307, "bf16": 1307},
}


def dense_peak_flops(device: str, precision: str) -> float | None:
    peaks = next((peaks for name, peaks in _PEAKS.items() if re.search(name, device, re.IGNORECASE)), {})
    return peaks[precision] * 1e12 if precision in peaks else None
