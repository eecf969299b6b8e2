import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from stepbench import backends
from stepbench.backends import rocm
from stepbench.hardware import machine, profilers, variables

STAND_IN = """
from stepbench.backends.base import Backend, Card, Found, Sheet
from stepbench.backends.tool import Tool


class Intel(Backend):
    vendor, device_type, collectives = "intel", "xpu", "xccl"
    visibility_variables = ("ZE_AFFINITY_MASK",)
    tuning_variables = ("ZE_.*",)
    default_variables = {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}
    out_of_memory = ("UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",)
    sheets = (Sheet("Max 1550", "Max 1550", 128, 3200, {"bf16": 400}, "made up"),)
    blas_variables = {"onemkl": {"USE_ONEMKL": "1"}}
    tools = (Tool("unitrace", "intel", "-o OUT/trace", "trace.*"),)
    tool_refusals = ("perf_stream_paranoid",)

    def find(self, env):
        return Found([Card("Max 1550", "u", "card0", "pvc")], "1.3")

    def is_built_in(self, build):
        return True

    def joules(self, gpu_id):
        return 42
"""
USES = """
import sys
from pathlib import Path

from stepbench import backends

backends.__path__.append("added")

from stepbench.hardware import machine, memory, peaks, profilers, variables
from stepbench.settings.training import DeviceSettings, device_spec

backends.of_vendor("nvidia").is_built_in = lambda build: False
here = machine.probe(env={"CUDA_VISIBLE_DEVICES": ""})
assert (here.gpus, here.gpu_vendor, here.driver) == (["Max 1550"], "intel", "1.3")
assert DeviceSettings(device=machine.automatic_device(here)).device == "xpu"
assert variables.inherited({"ZE_FLAT": "1", "ZE_AFFINITY_MASK": "0"}) == {"ZE_FLAT": "1"}
assert variables.defaults()["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] == "1"
assert memory.OUT_OF_MEMORY.search("UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY")
assert peaks.dense_peak_flops("Intel Max 1550", "bf16") == 400e12
assert backends.of_vendor("intel").joules("card0") == 42
assert device_spec(DeviceSettings(blas="onemkl")).environment() == {"USE_ONEMKL": "1"}
assert "unitrace" in profilers.Profiler.__args__
assert profilers.choose(here, on_gpu=True)[0] == "torch"
assert profilers.wrap("unitrace", ["train"], Path("/out"), True)[0][1:] == ["-o", "/out/trace", "train"]
assert profilers.refusal(["set perf_stream_paranoid"])
assert "another vendor's" in profilers.objection("nsys", here)
assert "torch" not in sys.modules
"""


def test_a_new_back_end_is_one_file():
    Path("added").mkdir()
    Path("added/intel.py").write_text(STAND_IN)
    done = subprocess.run([sys.executable, "-c", USES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_process_has_touched_a_gpu_while_it_holds_a_drivers_file(monkeypatch, tmp_path):
    for backend in backends.every():
        monkeypatch.setattr(backend, "driver_files", (str(tmp_path / str(backend.vendor)),))
    assert not machine.touched_gpu()
    with Path("amd").open("w"):
        assert machine.touched_gpu()
    assert not machine.touched_gpu()


@pytest.mark.parametrize(
    ("hip", "card", "lacking"),
    [
        (None, {"major": 7, "minor": 5}, ["tf32", "bf16", "fp8"]),
        (None, {"major": 8, "minor": 0}, ["fp8"]),
        (None, {"major": 8, "minor": 9}, []),
        ("6.4", {"gcnArchName": "gfx90a:sramecc+"}, ["tf32", "fp8"]),
        ("6.4", {"gcnArchName": "gfx1201"}, ["tf32"]),
        ("6.4", {"gcnArchName": "gfx942"}, []),
    ],
)
def test_a_card_lacks_the_precisions_that_came_after_it(hip, card, lacking):
    torch, device = Mock(), SimpleNamespace(type="cuda")
    torch.version.hip = hip
    torch.cuda.get_device_properties.return_value = SimpleNamespace(name="card", **card)
    backend = backends.of_device(torch, device)
    assert [
        name for name in ("fp32", "tf32", "bf16", "fp16", "fp8") if backend.lacks(torch, device, name)
    ] == lacking


@pytest.mark.parametrize(("major", "expected"), [(7, False), (8, True)])
def test_tf32_is_in_use_only_on_a_card_that_has_it(major, expected):
    torch, backend = Mock(), backends.of_vendor("nvidia")
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "tf32"
    torch.cuda.get_device_properties.return_value = SimpleNamespace(name="card", major=major, minor=5)
    assert backend.uses_tf32(torch) == backend.convolves_in_tf32(torch) == expected


@pytest.mark.parametrize(
    ("vendor", "expected"),
    [
        ("nvidia", "start meet steps meet stop"),
        ("amd", "meet _sleep synchronize steps _sleep synchronize"),
        (None, "steps"),
    ],
)
def test_a_rank_marks_its_steps_as_the_vendors_tools_need(vendor, expected):
    torch = Mock()
    with backends.of_vendor(vendor).recording(torch, None, torch.meet):
        torch.steps()
    assert [call[0].rpartition(".")[2] for call in torch.mock_calls] == expected.split()


def test_only_amds_tools_need_marks_and_only_ncu_a_note():
    assert {name: tool.mark for name, tool in profilers.TOOLS.items() if tool.mark} == dict.fromkeys(
        ("rocprof", "rocprofv3"), rocm.MARK_KERNEL
    )
    assert [name for name, tool in profilers.TOOLS.items() if tool.note] == ["ncu"]


@pytest.mark.parametrize("manual", ["--marker-trace --selected-regions", "--marker-trace"])
def test_rocprofv3_traces_markers_wherever_it_waits_for_a_region(manual, tmp_path, monkeypatch):
    for name in ("bin/rocprofv3", "lib/librocprofiler-sdk-roctx.so"):
        (file := tmp_path / name).parent.mkdir()
        file.write_text(f"#!/bin/sh\necho {manual}")
        file.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    words, variables = profilers.command("rocprofv3", tmp_path, steps_are_marked=True)
    found = ["--selected-regions" in words, "--marker-trace" in words, rocm.ROCTX in variables]
    assert found == ["regions" in manual] * 3 and words[-1] == "--"


def test_ncu_leaves_the_clocks_alone_so_that_it_may_be_killed(tmp_path):
    assert "--clock-control none" in " ".join(profilers.command("ncu", tmp_path, steps_are_marked=True)[0])


def test_arguments_survive_the_shell_that_rocprof_hands_them_to(tmp_path):
    (out := tmp_path / "rank-0.rocprof").mkdir()
    argv, _ = profilers.wrap("rocprof", ["echo", "it's  $HOME"], out, steps_are_marked=False)
    joined = " ".join(argv[argv.index(f"{out}/capture.csv") + 1 :])
    assert subprocess.check_output(["sh", "-c", joined], text=True) == "it's  $HOME\n"
    assert not list(out.iterdir())


def test_a_tools_refusal_is_found_among_the_programs_lines():
    assert profilers.refusal(["step 1", " ==ERROR== ERR_NVGPUCTRPERM\n"]) == "==ERROR== ERR_NVGPUCTRPERM"
    assert profilers.refusal(["step 1"]) is None


def test_the_variables_that_enter_run_ids_stay_as_they_are():
    prefixes = (
        "NCCL RCCL MSCCL GLOO UCX TORCH TORCHINDUCTOR TORCHDYNAMO PYTORCH ATEN TRITON CUDA CUBLAS CUBLASLT "
        "CUDNN NVTE HIP HSA ROCBLAS HIPBLASLT MIOPEN OMP GOMP KMP MKL ONEDNN DNNL MALLOC MUSA FLAGS XLA "
        "DISABLE_ADDMM"
    )
    tuning = [f"{prefix}_X" for prefix in prefixes.split()]
    tuning += ["NVIDIA_TF32_OVERRIDE", "GPU_MAX_HW_QUEUES", "FI_PROVIDER", "LD_PRELOAD"]
    others = ["CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "HIP_PATH", "NVIDIA_X", "LD_PRELOAD_X", "EDITOR"]
    assert list(variables.inherited(dict.fromkeys(tuning + others, "1"))) == sorted(tuning)
    assert variables.defaults() == {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
