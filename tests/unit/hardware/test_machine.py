import pynvml
import pytest

from stepbench.backends import cuda, rocm
from stepbench.hardware import machine


@pytest.fixture(autouse=True)
def all_devices_visible(monkeypatch):
    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{vendor}_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, ["A", "B", "C"]), ("2,0", ["C", "A"]), ("", []), ("1,-1,0", ["B"]), ("GPU-B", ["B"])],
)
def test_nvidia_cards_are_those_that_cuda_would_see(monkeypatch, visible, expected):
    answers = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 3,
        "DeviceGetHandleByIndex": lambda index: "ABC"[index],
        "DeviceGetName": lambda handle: handle,
        "DeviceGetUUID": lambda handle: f"GPU-{handle}123",
        "DeviceGetCudaComputeCapability": lambda handle: (9, 0),
        "SystemGetDriverVersion": lambda: "570.1",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.probe().gpus == expected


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
