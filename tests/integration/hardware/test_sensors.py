import sys
from types import SimpleNamespace

import pynvml
import pytest

from stepbench.backends import cuda, rocm, sensors
from stepbench.records import Machine
from stored import rows, store_runs
from sweeps import plan_experiment, run_job, shell


@pytest.fixture
def gpu(monkeypatch):
    """Draws 300 W for the `seconds` that a test sets, and is too hot for a fifth of them."""
    gpu = SimpleNamespace(seconds=0, processes=[])
    clock = SimpleNamespace(monotonic=lambda: gpu.seconds, monotonic_ns=lambda: gpu.seconds * 1e9)
    for backend in (cuda, rocm):
        monkeypatch.setattr(backend, "time", clock)
    nvml = {
        "Init": lambda: None,
        "DeviceGetHandleByUUID": {"GPU-1": 1}.__getitem__,
        "DeviceGetTotalEnergyConsumption": lambda handle: 300_000 * gpu.seconds,
        "DeviceGetViolationStatus": lambda handle, policy: SimpleNamespace(
            violationTime=0.2e9 * gpu.seconds * (policy == pynvml.NVML_PERF_POLICY_THERMAL)
        ),
        "DeviceGetComputeRunningProcesses": lambda handle: gpu.processes,
    }
    for name, answer in nvml.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    smi = SimpleNamespace(
        amdsmi_init=lambda: None,
        amdsmi_get_processor_handle_from_bdf={"GPU-1": 1}.__getitem__,
        amdsmi_get_energy_count=lambda handle: {
            "energy_accumulator": 20e6 * gpu.seconds,
            "counter_resolution": 15,
        },
        amdsmi_get_violation_status=lambda handle: {
            "acc_counter": int(1000 * gpu.seconds),
            "acc_socket_thrm": int(200 * gpu.seconds),
            "acc_ppt_pwr": "N/A",
        },
    )
    monkeypatch.setitem(sys.modules, "amdsmi", smi)
    return gpu


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_power_and_throttling_come_from_two_readings(gpu, vendor):
    start, unknown = sensors.read(vendor, "GPU-1"), sensors.read(vendor, "GPU-2")
    gpu.seconds = 0.5
    assert sensors.power_w(start, sensors.read(vendor, "GPU-1")) is None
    gpu.seconds = 10
    end = sensors.read(vendor, "GPU-1")
    assert sensors.power_w(start, end) == pytest.approx(300)
    assert ["by heat" in warning for warning in sensors.throttling(start, end)] == [True]
    later = sensors.read(vendor, "GPU-2")
    assert (sensors.power_w(unknown, later), sensors.throttling(unknown, later)) == (None, [])


def test_a_foreign_process_on_the_gpu_is_warned_of(gpu):
    machine = Machine("CPU", 1, ["H100"], "nvidia", gpu_ids=["GPU-1"])
    plan = plan_experiment("command", machine, settings=shell("echo ips: 1"))
    assert run_job(plan).result.warnings == []
    gpu.processes = [SimpleNamespace(pid=1)]
    assert "another process" in run_job(plan).result.warnings[0]


def test_joules_per_sample_are_all_ranks_power_over_their_throughput():
    plan = plan_experiment()
    store_runs(plan, "baseline", 200, figures={"power_w": 600})
    assert rows(plan)["baseline"].joules_per_sample == 3
