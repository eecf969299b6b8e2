from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest

from stepbench.backends import cuda, rocm
from stepbench.hardware import machine


@pytest.fixture(autouse=True)
def all_devices_visible(monkeypatch):
    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{vendor}_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def nvml(monkeypatch):
    """Has the cards A, B and C. A test may forbid one, or divide it into slices."""
    state = SimpleNamespace(forbidden="", slices={})

    def handle(index):
        if "ABC"[index] == state.forbidden:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return "ABC"[index]

    def part(card, index):
        if index >= len(state.slices.get(card, [])):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return f"{card} MIG {state.slices[card][index]}"

    answers = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": handle,
        "DeviceGetMaxMigDeviceCount": lambda card: 7,
        "DeviceGetMigDeviceHandleByIndex": part,
        "DeviceGetName": lambda handle: handle,
        "DeviceGetUUID": lambda handle: (
            f"MIG-{handle.split()[-1]}" if "MIG" in handle else f"GPU-{handle}123"
        ),
        "DeviceGetCudaComputeCapability": lambda handle: (9, 0),
        "SystemGetDriverVersion": lambda: "570.1",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    return state


def seen(visible):
    return machine.probe(env={} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}).gpus


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, ["A", "B", "C"]), ("2,0", ["C", "A"]), ("", []), ("1,-1,0", ["B"]), ("GPU-B", ["B"])],
)
def test_nvidia_cards_are_those_that_cuda_would_see(nvml, visible, expected):
    assert seen(visible) == expected


def test_a_card_that_may_not_be_used_is_left_out(nvml):
    nvml.forbidden = "A"
    assert (seen(None), seen("0")) == (["B", "C"], ["B"])


@pytest.mark.parametrize(("visible", "size"), [("1", "1g.10gb"), ("GPU-B", "1g.10gb"), ("MIG-3g", "3g.40gb")])
def test_a_slice_of_a_card_is_named_with_its_size(nvml, visible, size):
    nvml.slices = {"B": ["1g.10gb", "3g.40gb"]}
    assert seen(visible) == [f"B MIG {size}"]


def test_a_driver_that_is_unlike_its_libraries_does_not_hide_the_cards(monkeypatch, tmp_path):
    for address, name in (("0000:3b:00.0", "A"), ("0000:af:00.0", "B")):
        (tmp_path / address).mkdir()
        (tmp_path / address / "information").write_text(
            f"Model: \t\t Tesla {name}\nIRQ:   \t\t 9\nGPU UUID: \t GPU-{name}1\nBus Location: \t {address}\n"
        )
    monkeypatch.setattr(cuda, "_KERNELS_GPUS", tmp_path)
    mismatch = pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    monkeypatch.setattr(pynvml, "nvmlInit", Mock(side_effect=mismatch))
    assert (seen(None), seen("GPU-B"), seen("")) == (["Tesla A", "Tesla B"], ["Tesla B"], [])


def test_amd_cards_come_from_the_kernels_topology(monkeypatch, tmp_path):
    for node, simds in enumerate([0, 416, 416]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(
            f"simd_count {simds}\ndevice_id 29708\ndrm_render_minor 999\n"
            f"gfx_target_version 90010\nlocation_id {0xC100 + 8 * node}\n"
        )
    monkeypatch.setattr(rocm, "_KFD_NODES", tmp_path)
    monkeypatch.setattr(cuda.Cuda, "find", lambda self, env: None)
    assert (machine.probe().gpus, machine.probe().gpu_vendor) == (["AMD GPU 0x740c"] * 2, "amd")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    assert (machine.probe().gpu_ids, machine.probe().architecture) == (["0000:c1:02.0"], "gfx90a")
