"""A device's dense peak, by its name."""

import re

from stepbench.hardware import backends


def dense_peak_flops(device: str, precision: str) -> float | None:
    for backend in backends.every():
        for name, peaks in backend.peak_tflops.items():
            if re.search(name, device, re.IGNORECASE):
                return peaks[precision] * 1e12 if precision in peaks else None
    return None
