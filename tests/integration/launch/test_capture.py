import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stepbench.hardware import profilers
from stepbench.passes.profile import read
from stepbench.records import Kernel, Machine, RankReport
from stepbench.store import Store
from stored import store_result
from sweeps import SUPPORT, TINY_BERT, plan_experiment, run_job, shell, snakemake, table, write_config

V100 = Machine("CPU", 1, ["V100"], "nvidia", "535", "7.0")
A100 = Machine("CPU", 1, ["A100"], "nvidia", "570", "8.0")
MI250 = Machine("CPU", 1, ["MI250"], "amd", "6.8", "gfx90a")
MI355 = Machine("CPU", 1, ["MI355X"], "amd", "7.0", "gfx950")
SCRIPT = shell('echo "it\'s got $0"; echo ips: 1')


@pytest.fixture
def install(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    others = [
        each for each in os.get_exec_path() if not any(Path(each, tool).exists() for tool in profilers.TOOLS)
    ]
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder), *others]))
    source = (SUPPORT / "profiler_stand_in.py").read_text()

    def install(*tools):
        for tool in tools:
            (folder / tool).write_text(f"#!{sys.executable}\n{source}")
            (folder / tool).chmod(0o755)

    return install


def profile(tool, machine):
    return run_job(plan_experiment("command", machine, settings=SCRIPT, profile=tool), "profile")


TOOLS = [("nsys", A100), ("ncu", A100), ("nvprof", V100), ("rocprof", MI250), ("rocprofv3", MI355)]


@pytest.mark.parametrize(("tool", "machine"), TOOLS)
def test_each_tool_wraps_the_program_and_its_files_are_kept_and_read(install, tool, machine, monkeypatch):
    install(tool)
    Path("100%p sure").mkdir()
    monkeypatch.chdir("100%p sure")
    attempt = profile(tool, machine)
    assert attempt.result.status == "ok", attempt.result.reason
    (found,) = attempt.result.profiles
    assert found.kernels[0] == Kernel("sgemm", 2, 2000)
    assert attempt.result.software[tool] == "2025.2.1"
    assert list((attempt.folder / f"rank-0.{tool}").iterdir())
    log = (attempt.folder / "rank-0.log").read_text()
    assert "it's got sh" in log
    # A script marks no steps, so a tool that waited for them would record nothing.
    assert "capture-range" not in log
    assert "from-start" not in log
    assert ("--cuda-graph-trace=node" in log) == (tool == "nsys")


def test_the_programs_python_path_reaches_it_and_not_the_tool(install):
    install("ncu")
    settings = shell("echo ips: 1 from $PYTHONPATH", env={"PYTHONPATH": "/my code"})
    attempt = run_job(plan_experiment("command", A100, settings=settings, profile="ncu"), "profile")
    assert re.search("(?m)^ips: 1 from .*/my code$", (attempt.folder / "rank-0.log").read_text())


def test_torchs_own_tracing_is_kept_out_of_rocprofv3s_process(install, monkeypatch):
    install("rocprofv3")
    monkeypatch.setenv("KINETO_USE_DAEMON", "1")
    assert profile("rocprofv3", MI355).result.status == "ok"
    monkeypatch.setenv("STAND_IN", "locked")
    result = profile("rocprofv3", MI355).result
    assert (result.status, "CONFIGURATION_LOCKED" in result.reason) == ("unsupported", True)


@pytest.mark.parametrize(("tool", "machine"), TOOLS)
def test_an_empty_capture_is_a_failure(install, tool, machine, monkeypatch):
    install(tool)
    monkeypatch.setenv("STAND_IN", "empty")
    result = profile(tool, machine).result
    assert (result.status, "capture is empty" in result.reason) == ("crashed", True)


@pytest.mark.parametrize(
    ("tool", "machine", "fault", "reason"),
    [
        ("nvprof", A100, "", "refuses compute capability 8.0"),
        ("rocprof", MI355, "", "use rocprofv3"),
        ("nsys", MI250, "", "another vendor's"),
        ("rocprofv3", MI250, "", "not on PATH"),
        ("ncu", A100, "refused", "ERR_NVGPUCTRPERM"),
        ("ncu", A100, "no driver", "failed to connect to the CUDA driver"),
        ("nsys", Machine("CPU", 1), "empty", "ran without one"),
        ("auto", MI250, "", "rocprofv3 is not on PATH, and torch's profiler cannot look inside"),
    ],
)
def test_a_missing_or_unfit_tool_is_unsupported(install, tool, machine, fault, reason, monkeypatch):
    install("nvprof", "rocprof", "nsys", "ncu")
    monkeypatch.setenv("STAND_IN", fault)
    result = profile(tool, machine).result
    assert result.status == "unsupported"
    assert reason in result.reason


@pytest.mark.parametrize(
    ("machine", "device", "release", "note"),
    [
        (A100, "cuda", "2026.1", "auto took nsys"),
        (V100, "cuda", "2024.5", "auto took nsys"),
        (V100, "cuda", "2026.1", "auto took torch, as nsys cannot profile the V100"),
        (MI250, "cuda", "1.0", "auto took rocprofv3"),
        (A100, "cpu", "2026.1", "auto took torch, as this runs on a CPU"),
    ],
)
def test_auto_takes_the_vendors_tool_where_it_fits_and_says_so(
    install, machine, device, release, note, monkeypatch
):
    install("nsys", "rocprofv3")
    monkeypatch.setenv("STAND_IN_RELEASE", release)
    plan = plan_experiment(machine=machine, settings={"device": device}, profile="auto")
    (job,) = (job for job in plan.jobs.values() if job.kind == "profile")
    assert job.note.startswith(note)
    assert job.profiler == note.split()[2].strip(",")


def test_installing_a_tool_makes_a_new_pass_and_no_new_run(install):
    before = plan_experiment(profile="nsys").jobs
    install("nsys")
    assert [job.kind for job in plan_experiment(profile="nsys").jobs.values() if job.id not in before] == [
        "profile"
    ]


def test_on_amd_only_what_ran_between_the_marks_counts():
    names = ["warm_up", "spin_kernel(long)", "step", "step", "spin_kernel(long)", "evidence"]
    rows = [f"{n},{name},2,{10 * n},{10 * n + 5}" for n, name in enumerate(names)]
    plan = plan_experiment(machine=MI250, settings={"device": "cuda"}, profile="rocprof")
    job = next(job for job in plan.jobs.values() if job.profiler)
    store_result(plan, job, profiler="rocprof", ranks=[RankReport(0, window_s=1)])
    attempt = Store().latest(job)
    (capture := attempt.folder / "rank-0.rocprof/capture.csv").parent.mkdir()
    capture.write_text("\n".join(["Index,KernelName,gpu-id,BeginNs,EndNs", *rows, ""]))
    (found,) = read(job, attempt, plan).profiles
    assert found.kernels == [Kernel("step", 2, 10)]


@pytest.mark.slow
def test_a_sweep_wraps_every_rank_and_reports_the_slowest(install):
    install("nsys")
    settings = TINY_BERT | {"data": "synthetic", "device": "cpu", "devices": 2}
    experiment = {"workload": "bert", "settings": settings, "profile": ["nsys", "ncu"]}
    write_config({"repeats": 1, "experiments": {"e": experiment}})
    done = snakemake()
    assert done.returncode == 0, done.stdout
    assert "ncu pass: unsupported: ncu is not on PATH" in done.stdout
    gemms = [
        (row["rank"], row["total_ns"], row["steps"]) for row in table("kernels") if row["category"] == "gemm"
    ]
    assert gemms == [("0", "2000", "2"), ("1", "2002", "2")]
    assert [row["exposed_comm_ns"] for row in table("timelines")] == ["1000", "999"]
    assert "cudaProfilerApi" in next(Path("results/profiles").rglob("rank-1.log")).read_text()
    page = Path("results/report.html").read_text()
    assert "1 (slowest)" in page
    assert "All-reduce, GB/s" in page


@pytest.mark.parametrize("tool", ["nsys", "ncu", "nvprof"])
def test_the_real_tool_takes_every_option_and_its_value(tool, tmp_path):
    """It needs no GPU. conda-forge's `nsight-compute` and `cuda-nvprof` have these tools."""
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not on PATH")
    argv, _ = profilers.wrap(tool, ["touch", "ran"], tmp_path, steps_are_marked=True)
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    # ncu checks its options before it looks for a driver, and without one it starts no program.
    assert Path("ran").exists() or "CUDA driver" in done.stdout, done.stdout
