"""What holds only on a GPU, checked where torch lets a CPU stand in."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from torch._dynamo.utils import counters

import engines
from stepbench.settings.spec import spec
from stepbench.switches.base import Setup
from stepbench.switches.compile import Compile
from stepbench.switches.trace import OperatorTrace
from stepbench.training import devices
from stepbench.worker.operators import tracing
from stepbench.workloads import settings_class
from tasks import Small

TF32 = """
import torch
from stepbench import backends

backend = backends.of_vendor("nvidia")
for precision, expected in (("fp32", [False, False]), ("tf32", [True, True]), ("bf16", [False, True])):
    backend.set_precision(torch, precision)
    assert [backend.uses_tf32(torch), backend.convolves_in_tf32(torch)] == expected
    assert [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32] == expected
for newer in ("tf32", "ieee"):
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = newer
    assert backend.uses_tf32(torch) == backend.convolves_in_tf32(torch) == (newer == "tf32")
torch.backends.fp32_precision = "tf32"
backend.set_precision(torch, "fp32")
assert not (backend.uses_tf32(torch) or backend.convolves_in_tf32(torch) or torch.backends.cudnn.allow_tf32)
"""


def test_tf32_is_read_whichever_of_torchs_flags_set_it():
    done = subprocess.run([sys.executable, "-c", TF32], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_parity_follows_a_cuda_graph_past_its_first_replay(mode):
    assert spec(Small.Settings(compile=True, parity_steps=1)).probed_steps() == 1
    assert spec(Small.Settings(compile=mode, parity_steps=1)).probed_steps() > 3
    script = settings_class("script")(command=["python", "train.py"], compile=mode, warmup_steps=1, steps=1)
    assert spec(script).probed_steps() > 3


@pytest.mark.parametrize(("replays", "state"), [(0, "no_effect"), (2, "acted")])
def test_cuda_graphs_have_acted_only_if_one_was_replayed(replays, state, monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", replay := Mock())
    monkeypatch.setitem(counters["inductor"], "cudagraph_skips", 3)
    monkeypatch.setitem(counters["stats"], "unique_graphs", 4)
    with tracing(seen := OperatorTrace()), torch.profiler.record_function("Torch-Compiled Region: 0/0"):
        for _ in range(replays):
            torch.cuda.CUDAGraph.replay(None)
    found = Compile().evidence("reduce-overhead", Setup({}, []), seen)
    assert (found.state, replay.call_count) == (state, replays)
    assert f"replayed in a step: {replays}, and skipped by Inductor: 3" in found.seen


@pytest.mark.parametrize(
    "model",
    [
        lambda: torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU()),
        lambda: torch.nn.TransformerEncoderLayer(16, 2, 32),
        lambda: torch.nn.Linear(16, 16),
    ],
)
def test_a_model_of_torchs_own_class_is_compiled(model, monkeypatch):
    graphs = []
    torch.compiler.reset()
    monkeypatch.setattr(
        torch._TorchCompileInductorWrapper,
        "__call__",
        lambda _, graph, *__, **___: graphs.append(graph) or graph,
    )
    engines.trainer(type("Own", (Small,), {"model": lambda _: model()}), compile=True).step()
    assert len(graphs) == 1


def test_nccls_group_is_bound_to_the_ranks_device(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(devices, "_count", lambda _: 2)
    monkeypatch.setattr(torch.accelerator, "set_device_index", Mock())
    monkeypatch.setattr(torch.distributed, "init_process_group", join := Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        devices.join(Small.Settings(device="cuda", devices=2))
    assert (join.call_args.args, join.call_args.kwargs["device_id"]) == (("nccl",), torch.device("cuda:1"))
