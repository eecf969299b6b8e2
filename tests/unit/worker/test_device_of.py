"""Which device a script trains on, where its optimiser's weights are on the host."""

import pytest
import torch

from stepbench.worker.attach.step_finder import device_of


@pytest.mark.parametrize(("on_the_gpu", "device"), [(512, "cpu"), (2 * 100 * 100, "cuda")])
def test_a_stray_tensor_on_the_gpu_is_no_model(monkeypatch, on_the_gpu, device):
    optimizer = torch.optim.SGD(torch.nn.Linear(100, 100).parameters())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: on_the_gpu)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert device_of(optimizer).type == device
