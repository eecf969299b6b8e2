import pytest

from stepbench.analysis import utilisation
from stepbench.errors import InputError
from stepbench.hardware import memory, peaks
from stored import rows, store_runs
from sweeps import plan_config


@pytest.mark.parametrize(
    ("driver_says", "name", "has_fp8"),
    [
        ("NVIDIA H100 80GB HBM3", "H100", True),
        ("NVIDIA H100 NVL", "H100 NVL", True),
        ("NVIDIA H800", "H800", True),
        ("NVIDIA H20", "H20", True),
        ("NVIDIA H200", "H200", True),
        ("NVIDIA GH200 480GB", "GH200", True),
        ("NVIDIA GH200 144G HBM3e", "GH200 144GB", True),
        ("NVIDIA GB200", "GB200", True),
        ("NVIDIA B200", "B200", True),
        ("NVIDIA A10G", "A10G", False),
        ("NVIDIA A40", "A40", False),
        ("NVIDIA A100-SXM4-40GB", "A100 40GB", False),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", True),
        ("NVIDIA GeForce RTX 5090", "RTX 5090", True),
        ("Tesla V100S-PCIE-32GB", "V100S", False),
        ("Tesla T4", "T4", False),
        ("AMD Instinct MI210", "MI210", False),
        ("AMD Instinct MI300A", "MI300A", True),
        ("AMD Instinct MI355X", "MI355X", True),
    ],
)
def test_a_device_has_its_own_datasheet(driver_says, name, has_fp8):
    sheet = peaks.sheet_of(driver_says)
    assert sheet.name == name and peaks.sheet_named(name.lower().replace(" ", "-")) is sheet
    assert sheet.tflops.get("fp8", 0) == pytest.approx(2 * sheet.tflops["fp16"] * has_fp8, rel=0.02)


@pytest.mark.parametrize(
    "driver_says",
    [
        "NVIDIA GeForce RTX 4090 Laptop GPU",
        "NVIDIA GeForce RTX 4090 D",
        "NVIDIA RTX A4000",
        "NVIDIA A10",
        "NVIDIA A100-SXM-64GB",
        "NVIDIA T400",
        "NVIDIA A100-SXM4-80GB MIG 3g.40gb",
    ],
)
def test_a_device_with_a_like_name_gets_no_peak(driver_says):
    assert peaks.dense_peak_flops(driver_says, "fp16") is None


def test_a_mistyped_device_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'MI300X'"):
        peaks.sheet_named("MI30X")


@pytest.mark.parametrize("device", ["a card of next year", "NVIDIA H100 80GB HBM3"])
def test_the_configs_peak_gives_the_mfu(device):
    experiments = {"e": {"workload": "bert", "settings": {"precision": "bf16"}}}
    plan = plan_config({"repeats": 1, "peak_tflops": {"bf16": 50}, "experiments": experiments})
    store_runs(plan, "baseline", 1000.0, device=device, figures={"flops_per_sample": 1e10})
    assert utilisation.mfu(rows(plan)["baseline"]) == pytest.approx(0.2)


def test_an_mfu_over_the_peak_is_withheld_with_a_note():
    plan = plan_config({"repeats": 1, "experiments": {"e": {"workload": "bert"}}})
    store_runs(plan, "baseline", 1000.0, device="NVIDIA H100 80GB HBM3", figures={"flops_per_sample": 1e11})
    row = rows(plan)["baseline"]  # It claims 100 TFLOP/s, and the card does 67 in fp32.
    assert utilisation.mfu(row) is None and any("it has no MFU" in each for each in row.notes)


@pytest.mark.parametrize(
    ("line", "is_memory"),
    [
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("include/alloc.h:228 NCCL WARN Failed to CUDA calloc 10485760 bytes", True),
        ("Callback: Queue 0x7f aborting with error : HSA_STATUS_ERROR_OUT_OF_RESOURCES", True),
        ("RuntimeError: miopenStatusAllocFailed", True),
        ("rocBLAS error: rocblas_status_memory_error", True),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", False),
        ("HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION", False),
    ],
)
def test_each_librarys_words_for_a_full_device_are_known(line, is_memory):
    assert bool(memory.OUT_OF_MEMORY.search(line)) == is_memory


def test_more_flops_than_the_device_can_do_give_no_mfu():
    plan = plan_config({"repeats": 1, "experiments": {"e": {"workload": "bert"}}})
    store_runs(plan, "baseline", 1000.0, device="NVIDIA H100 80GB HBM3", figures={"flops_per_sample": 1e11})
    row = rows(plan)["baseline"]
    assert utilisation.mfu(row) is None and "more than this device can do in fp32" in row.notes[0]
