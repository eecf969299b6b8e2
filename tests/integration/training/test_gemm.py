import pytest
import torch

from stepbench import switches
from stepbench.errors import Unsupported
from stepbench.measure import work
from stepbench.report.build import write_report
from stepbench.settings.training import DeviceSettings, device_spec
from stepbench.store import Store
from sweeps import plan_experiment, run_job

TUNED = {"model": "tiny", "batch": 1, "warmup_steps": 1, "steps": 1, "gemm_tuning": True}
GPU = torch.device("cuda")


def test_a_point_is_tuned_once_before_all_its_runs_and_passes():
    plan = plan_experiment("dit", settings=TUNED, repeats=2, profile="torch")
    jobs = {rule: work.planned(plan, plan.comparisons[0], rule) for rule in ("prepare", "measure", "profile")}
    (tuning,) = jobs["prepare"]
    assert tuning.kind == "tune"
    assert [[*job.needs.values()] for job in jobs["measure"] + jobs["profile"]] == [[tuning.id]] * 3


@pytest.mark.slow
def test_runs_replay_the_frozen_file_and_refuse_one_that_torch_rejects(monkeypatch):
    plan = plan_experiment("dit", settings=TUNED, profile="torch")
    tuning = run_job(plan, "tune", task="tunable_stand_in:Task")
    solution = tuning.result.ranks[0].tuned[0].solution
    timed = run_job(plan)
    assert timed.result.in_effect["gemm_tuning"].seen == "1 of 1 shapes have a tuned solution"
    for attempt in (timed, run_job(plan, "profile")):
        assert f"solutions ['{solution}']" in (attempt.folder / "rank-0.log").read_text()
    write_report(plan, Store())
    assert solution in Store().report.read_text()

    monkeypatch.setenv("STAND_IN_VERSION", "2")
    rejected = run_job(plan).result
    assert rejected.status == "unsupported"
    assert "torch rejects" in rejected.reason


def test_without_tunableop_the_runs_are_unsupported():
    plan = plan_experiment("dit", settings=TUNED | {"device": "cpu"})
    for kind in ("tune", "run"):
        result = run_job(plan, kind).result
        assert result.status == "unsupported"
        assert "only for CUDA and ROCm" in result.reason


def test_hipblaslt_gets_the_variables_that_select_it():
    (point,) = plan_experiment("dit", settings={"blas": "hipblaslt"}).points.values()
    wanted = {"DISABLE_ADDMM_HIP_LT": "0", "TORCH_BLAS_PREFER_HIPBLASLT": "1", "ROCBLAS_USE_HIPBLASLT": "1"}
    assert point.env.items() >= wanted.items()


def test_a_library_that_is_not_in_effect_is_unsupported(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(
        torch.backends.cuda, "preferred_blas_library", lambda name=None: torch._C._BlasBackend.Cublas
    )
    switches.prepare_process(device_spec(DeviceSettings(blas="rocblas")).setup(), GPU)
    for library, device, reason in [
        ("hipblaslt", GPU, "keeps rocblas"),
        ("cublas", GPU, "not a library of this device"),
        ("rocblas", torch.device("cpu"), "not a library of this device"),
    ]:
        with pytest.raises(Unsupported, match=reason):
            switches.prepare_process(device_spec(DeviceSettings(blas=library)).setup(), device)
