"""The vendors' profilers and sensors."""

import shutil

import pytest
import torch

from short_runs import outcome
from stepbench import backends
from stepbench.hardware.machine import probe


@pytest.mark.parametrize("profiler", ["torch", "nsys", "ncu", "rocprofv3"])
def test_a_profiler_pass_finds_kernels(device, profiler):
    if profiler != "torch" and not (device == "cuda" and shutil.which(profiler)):
        pytest.skip(f"it needs a GPU, and {profiler} on PATH")
    result = outcome(device, "profile", profile=[profiler], profile_steps=[3, 4])
    if "ERR_NVGPUCTRPERM" in result.reason:
        pytest.skip(result.reason)
    assert result.status == "ok", result.reason
    assert result.profiles[0].on_cpu == (device == "cpu") and len(result.profiles[0].kernels) > 10


@pytest.mark.gpu
def test_the_driver_names_the_gpu_that_torch_uses_and_reads_its_power():
    assert len(probe().gpus) == torch.cuda.device_count() and probe().driver
    assert backends.of_vendor(probe().gpu_vendor).joules(probe().gpu_ids[0]) > 0
    result = outcome("cuda", model="DiT-B/2", batch=32, steps=60)
    assert 10 < result.figures.power_w < 2000
