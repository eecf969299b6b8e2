"""`profile` and the switches of scripts."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from stepbench.analysis import utilisation
from sweeps import SUPPORT, plan_script, run_job, stepbench, sweep

READS_BACK = """\
import sys, time, torch
model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
optimizer, rows = torch.optim.SGD(model.parameters(), 1e-4, fused=True), torch.randn(512, 4096, device="cuda")
for step in range(1000):
    started = time.perf_counter() if step <= 10 else started
    (loss := model(rows).square().mean()).backward()
    optimizer.step(), optimizer.zero_grad()
    if "mended" not in sys.argv:
        loss.item()
    sum(range(300_000))
loss.item()
print(990 / (time.perf_counter() - started))
"""
SEES_IMAGES = """\
import torch
from torch import nn
torch.manual_seed(0)
device, c = ("cuda", 64) if torch.cuda.is_available() else ("cpu", 8)
layers = [nn.Sequential(nn.Conv2d(n, c, 3, padding=1), nn.BatchNorm2d(c), nn.GELU()) for n in (3, c, c)]
optimizer = torch.optim.SGD((model := nn.Sequential(*layers).to(device)).parameters())
images = torch.randn(1024, 3, c, c)
for epoch in range(100):
    for batch in torch.utils.data.DataLoader(images, 32, num_workers=2):
        model(batch.to(device)).square().mean().backward()
        optimizer.step(), optimizer.zero_grad()
"""


@pytest.mark.gpu
def test_profile_names_the_line_that_waits_and_what_mending_it_gains(record_property):
    """tests/integration/hardware/test_lagging_gpu.py has the same with a stand-in."""
    Path("train.py").write_text(READS_BACK)
    done = stepbench("profile", "--json", "--look-ahead=1", "--", "python", "train.py")
    assert done.returncode == 0, done.stdout
    findings = {each["cause"]: each for each in json.loads(done.stdout.splitlines()[-1])["findings"]}
    assert "synchronisation" in findings, done.stdout
    plain, mended = (float(subprocess.check_output(["python", "train.py", each])) for each in ("", "mended"))
    record_property("gain", f"{findings['synchronisation']['gain']}; really {mended / plain}")
    assert findings["synchronisation"]["line"] == 9
    assert findings["synchronisation"]["gain"] == pytest.approx(mended / plain, rel=0.15)


def test_the_switches_for_images_act_and_hold_parity(device, here):
    Path("train.py").write_text(SEES_IMAGES)
    names = ["channels_last", "persistent_workers", "activation_checkpointing"]
    if device == "cuda":
        names += ["cudnn_benchmark", "pin_memory"]
    variants = {"plain": {}, "all": dict.fromkeys(names, True)}
    _, row = sweep(plan_script("python train.py", machine=here, variants=variants, parity=True)).values()
    assert row.status == "ok", row.reason
    assert {name: row.changes_seen[name].state for name in names} == dict.fromkeys(names, "acted")
    assert row.parity.state == "pass", row.parity.detail


@pytest.mark.gpu
def test_cuda_graphs_act_hold_parity_and_keep_the_type_of_the_mfu(here, record_property):
    variants = {"eager": {}, "graphs": {"compile": "reduce-overhead"}}
    settings = {"warmup_steps": 5, "steps": 20}
    plan = plan_script("python small_gpt.py --bf16", settings, machine=here, variants=variants, parity=True)
    eager, graphs = sweep(plan).values()
    assert (graphs.status, graphs.changes_seen["compile"].state) == ("ok", "acted"), graphs.reason
    assert (graphs.precision, graphs.parity.state) == ("bf16", "pass"), graphs.parity.detail
    assert graphs.mean("flops_per_sample") == eager.mean("flops_per_sample")
    record_property("MFU", f"{utilisation.mfu(eager)} eager, and {utilisation.mfu(graphs)} with CUDA graphs")


@pytest.mark.gpu
def test_the_estimated_batch_fits_and_a_larger_one_says_what_filled_the_gpu(here, record_property):
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    done = stepbench("profile", "--look-ahead=0", "--", "python", "small_gpt.py", "--bf16", "--steps=600")
    batch = int(re.search(r"a batch of about ([\d,]+)", done.stdout)[1].replace(",", ""))
    fitting, full = (
        run_job(plan_script(f"python small_gpt.py --bf16 --batch={each}", machine=here)).result
        for each in (batch, round(1.3 * batch))
    )
    record_property("batch", f"{batch}, which took {fitting.figures and fitting.figures.peak_memory_mb} MiB")
    assert (fitting.status, full.status) == ("ok", "oom"), fitting.reason
    assert "in activations from small_gpt.py" in full.reason
