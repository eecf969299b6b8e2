"""Short runs of the built-in models on a given device, for the tests of `gpu-check`."""

import pytest
import torch

from stepbench.hardware.machine import probe
from sweeps import plan_experiment, run_job

SMALL = {"model": "tiny", "warmup_steps": 3, "steps": 5}


def plan_on(device, workload, settings, **experiment):
    small = SMALL | ({"batch": 2} if device == "cpu" else {})
    return plan_experiment(workload, probe(), settings=small | {"device": device} | settings, **experiment)


def outcome(device, kind="run", workload="dit", profile=(), **settings):
    """Skips the test where an older or another vendor's GPU cannot do what it asks."""
    result = run_job(plan_on(device, workload, settings, profile=list(profile)), kind).result
    if result.status == "unsupported" and device == "cuda" and not _is_recent_nvidia():
        pytest.skip(result.reason)
    return result


def assert_acted(result, *switches):
    assert result.status == "ok", result.reason
    for switch in switches:
        assert result.in_effect[switch].state == "acted", result.in_effect[switch]


def _is_recent_nvidia():
    """It asks the driver, since torch would leave this process a CUDA context beside the runs'."""
    return not torch.version.hip and float(probe().architecture or 0) >= 8
