"""The switches for few scripts, as a sweep measures them and as `stepbench apply` trains with them."""

import re
from pathlib import Path

import pytest
import torch

from sweeps import plan_script, run_job, stepbench, sweep, write_config

SWITCHES = (
    "channels_last",
    "persistent_workers",
    "freeze_collector",
    "activation_checkpointing",
    "fused_optimizer",
)
IMAGES = """\
import copy, gc, os, sys, torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader
torch.manual_seed(0)
model = nn.Sequential(*(nn.Sequential(*[nn.Conv2d(8, 8, 3, padding=1), *[nn.GELU()] * 4]) for _ in range(6)))
optimizer = torch.optim.AdamW(model.parameters())
loader = DataLoader(torch.randn(32, 8, 32, 32), 8, num_workers=1)
for epoch in range(4):
    for batch in loader:
        (output := model(batch)).square().mean().backward()
        optimizer.step(), optimizer.zero_grad()
twin = copy.deepcopy(model)
nn.init.zeros_(twin[-1][0].weight), nn.init.zeros_(twin[-1][0].bias)
assert not twin(batch).any(), "the copy uses the original's weights"
torch.jit.script(model), torch.jit.trace(model, batch)
save_file(model.state_dict(), "model.safetensors"), torch.save(model, "model.pt")
class Marked(list):
    def __getitem__(self, number): return self.mark, os.getpid()
marked, seen = DataLoader(rows := Marked([0] * 4), num_workers=1), []
for rows.mark in (1, 1, 2):
    seen.append([int(each) for each in list(marked)[0]])
assert [mark for mark, _ in seen] == [1, 1, 2] and len([1 for _ in marked for _ in marked]) == 16
print("seen:", not output.is_contiguous(), seen[0] == seen[1], gc.get_freeze_count() > 10_000,
      "forward" in vars(model[0]), optimizer.defaults["fused"])
sys.exit(len(sys.argv) - 1)
"""
GREEDY = """\
import sys, torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2**18), *[torch.nn.Tanh()] * 8)
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.ones(int(sys.argv[1]), 2)).sum().backward()
    optimizer.step()
"""


def write_winner(**settings):
    Path("train.py").write_text(IMAGES)
    experiment = {"workload": "script", "settings": {"command": ["python", "train.py"]} | settings}
    write_config({"experiments": {"tune": experiment}}, "best.yaml")


@pytest.mark.slow
def test_they_act_hold_parity_and_checkpointing_shows_in_the_tensors():
    Path("train.py").write_text(IMAGES)
    variants = {"plain": {}, "all": dict.fromkeys(SWITCHES, True)}
    plain, switched = sweep(plan_script("python train.py", variants=variants, parity=True)).values()
    assert switched.status == "ok", switched.reason
    assert {name: switched.changes_seen[name].state for name in SWITCHES} == dict.fromkeys(SWITCHES, "acted")
    assert switched.parity.state == "pass", switched.parity.detail
    # Each of the 30 layers keeps an output of 0.25 MiB.
    assert 7.5 < plain.tensor_memory_mb < 10 and switched.tensor_memory_mb < plain.tensor_memory_mb / 2


@pytest.mark.slow
def test_apply_trains_to_the_end_with_them_and_saves_a_model_that_needs_no_stepbench():
    write_winner(**dict.fromkeys(SWITCHES, True))
    done = stepbench("apply", "best.yaml", "--", "python", "train.py", "a", "b", "c")
    assert done.returncode == 3 and "seen: True True True True True" in done.stdout, done.stdout
    assert (
        "the search measured `python train.py`" in done.stdout and "no switch was applied" not in done.stdout
    )
    assert "forward" not in vars(torch.load("model.pt", weights_only=False)[0])
    assert b"stepbench" not in Path("model.pt").read_bytes() and not Path("results").exists()


@pytest.mark.parametrize(
    ("settings", "command", "status", "said"),
    [
        ({"fused_optimizer": True}, "true", 0, "no switch was applied"),
        ({"fused_optimizer": True}, "no-such-program", 2, "there is no program"),
        ({}, "true", 2, "sets no switch"),
    ],
)
def test_apply_says_when_it_cannot_act(settings, command, status, said):
    write_winner(**settings)
    done = stepbench("apply", "best.yaml", "--", command)
    assert done.returncode == status and said in done.stdout, done.stdout


@pytest.mark.slow
def test_a_run_that_is_out_of_memory_says_what_had_filled_it():
    Path("train.py").write_text(GREEDY)
    result = run_job(plan_script("python train.py 256", {"memory_limit": "1G"})).result
    found = re.match(
        r"its tensors had reached .* forward pass: ([\d,]+) MiB in activations from train.py:5", result.reason
    )
    assert result.status == "oom" and found and int(found[1].replace(",", "")) >= 512, result.reason


def test_the_largest_batch_reaches_a_scripts_command():
    plan = plan_script("python plain.py --batch={batch}", {"batch": "max", "env": {"BATCH": "{batch}"}})
    (point,), search = plan.points.values(), next(iter(plan.jobs.values()))
    resolved = point.resolved(24, steps=4)
    assert (search.kind, resolved.argv[-1], resolved.env["BATCH"]) == ("search", "--batch=24", "24")


@pytest.mark.slow
@pytest.mark.long
def test_the_largest_batch_of_a_script_is_found_and_timed():
    Path("train.py").write_text(GREEDY)
    run_job(plan := plan_script("python train.py {batch}", {"batch": "max", "memory_limit": "1G"}), "search")
    (row,) = sweep(plan).values()
    # Each sample takes about 10 MiB, and Python with torch about 300.
    assert row.status == "ok" and 32 < row.samples_per_step < 100, row.reason
