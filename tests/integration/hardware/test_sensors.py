import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest

from stepbench import backends
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.backends import cuda, sensors
from stepbench.records import Machine
from stepbench.report.console import console
from stepbench.report.diagnosis import print_phases
from stepbench.report.summary import summary
from stepbench.report.wording import conclusions
from stepbench.store import Store
from stored import rows, store_runs
from sweeps import plan_experiment, plan_script, run_job, shell


@pytest.fixture
def gpu(monkeypatch):
    """Draws 300 W while it works, and is too hot for a fifth of that time."""

    def works(seconds):
        gpu.seconds += seconds
        gpu.now += seconds

    def violations_on_amd(handle):
        gpu.now += 0.1  # AMD SMI waits that long, and the card idles.
        return {
            "acc_counter": int(1000 * gpu.now),
            "acc_socket_thrm": int(200 * gpu.seconds),
            "acc_ppt_pwr": "N/A",
        }

    gpu = SimpleNamespace(seconds=0, now=0, processes=[], works=works)
    clock = SimpleNamespace(monotonic=lambda: gpu.now, monotonic_ns=lambda: gpu.now * 1e9)
    for module in (cuda, sensors):
        monkeypatch.setattr(module, "time", clock)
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
        amdsmi_get_violation_status=violations_on_amd,
    )
    monkeypatch.setitem(sys.modules, "amdsmi", smi)
    return gpu


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_power_and_throttling_come_from_two_readings(gpu, vendor):
    meter, unknown = (sensors.Meter(backends.of_vendor(vendor), name) for name in ("GPU-1", "GPU-2"))
    for seconds, power_w in ((0.5, None), (1.5, pytest.approx(300))):
        for each in (unknown, meter):
            each.start()
            gpu.works(seconds)
            each.stop()
        assert meter.power_w() == power_w
    assert ["by heat" in warning for warning in meter.warnings()] == [True]
    assert (unknown.power_w(), unknown.warnings()) == (None, [])


def test_a_foreign_process_on_the_gpu_is_warned_of(gpu):
    machine = Machine("CPU", 1, ["H100"], "nvidia", gpu_ids=["GPU-1"])
    plan = plan_experiment("command", machine, settings=shell("echo ips: 1"))
    assert run_job(plan).result.warnings == []
    gpu.processes = [SimpleNamespace(pid=1)]
    assert "another process" in run_job(plan).result.warnings[0]


def test_a_foreign_process_on_a_gpu_that_the_script_leaves_alone_is_no_news(gpu):
    gpu.processes = [SimpleNamespace(pid=1)]
    plan = plan_script(machine=Machine("CPU", 1, ["H100"], "nvidia", gpu_ids=["GPU-1"]))
    assert not any("another process" in each for each in run_job(plan).result.warnings)
    first = conclusions(judge(StoredResults.read(plan, Store()))[0])[0]
    assert first.startswith("'baseline' ran on the CPU, and not on this machine's H100: its torch, ")


def test_profile_tune_and_a_summary_say_first_that_the_gpu_was_idle(gpu, capsys):
    plan = plan_script(machine=Machine("CPU", 1, ["H100"], "nvidia", gpu_ids=["GPU-1"]))
    run_job(plan)
    findings = judge(StoredResults.read(plan, Store()))
    print_phases(console(), findings[0].rows[0], Mock(whole_ms=1, slow_rank=None, phases=[], chores=[]))
    for said in (capsys.readouterr().out, summary(findings, Path("report.html"))):
        assert "ran on the CPU, and not on this machine's H100: its torch" in said.strip().splitlines()[0]
        assert said.count("ran on the CPU") == 1


def test_joules_per_sample_are_all_ranks_power_over_their_throughput():
    plan = plan_experiment()
    store_runs(plan, "baseline", 200, figures={"power_w": 600})
    assert rows(plan)["baseline"].joules_per_sample == 3
