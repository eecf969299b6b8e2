"""Whole sweeps of models that are written differently, and the passes that they take."""

import shutil
from pathlib import Path

import pytest

from sweeps import SUPPORT, plan_experiment, plan_script, sweep

pytestmark = pytest.mark.slow
IN_BACKWARD = """
import sys, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
if "hooks" in sys.argv:
    own = {each: torch.optim.AdamW([each]) for each in model.parameters()}
    def update(weight):
        own[weight].step()
        own[weight].zero_grad()
    for each in own:
        each.register_post_accumulate_grad_hook(update)
else:
    masters = [each.detach().clone() if "masters" in sys.argv else each for each in model.parameters()]
    optimizer = torch.optim.AdamW(masters)
while True:
    model(torch.randn(4, 8)).square().mean().backward()
    if "hooks" not in sys.argv:
        for master, each in zip(masters, model.parameters()):
            master.grad = each.grad
        optimizer.step()
        for master, each in zip(masters, model.parameters()):
            each.data.copy_(master)
        model.zero_grad()
"""


def kinds(row):
    return [job.kind for job, _ in row.passes]


def test_a_class_that_is_written_differently_is_held_to_the_same_model():
    shutil.copy(SUPPORT / "rewritten.py", ".")
    hows = ["renamed", "fused unmasked", "fused afresh", "fused afresh reversed"]
    variants = {"plain": {}} | {how: {"how": how} for how in hows}
    variants["mapped"] = {"how": "reversed fused afresh", "parity_map": {"qkv": "v, k, q"}}
    settings = {"steps": 2, "warmup_steps": 1, "parity_steps": 5}
    rows = sweep(plan_experiment("rewritten.py:Rewritten", settings=settings, variants=variants, repeats=1))
    found = [rows[name].parity for name in [*hows, "mapped"]]
    assert [each.state for each in found] == ["pass", "fail", "pass", "not checked", "pass"], found
    assert "the first layer to differ is out (Linear)" in found[1].detail and found[3].is_unverified
    assert kinds(rows["renamed"]) == ["trail"] and not list(Path("results").rglob("*.weights.pt"))


def test_one_launch_checks_and_profiles_a_script_wherever_its_optimiser_steps():
    Path("own.py").write_text(IN_BACKWARD)
    variants = {name: {"how": name} for name in ("plain", "hooks", "masters")}
    given = {"variants": variants, "roles": {"how": "switch"}, "parity": True, "profile": ["torch"]}
    rows = sweep(plan_script("python own.py {how}", **given))
    assert [rows[name].parity.state for name in ("hooks", "masters")] == ["pass", "pass"]
    for row in rows.values():
        (profiled,) = [each.result for job, each in row.passes if job.kind == "profile"]
        assert kinds(row) == ["profile", "trail"] and profiled.spent_s == 0 and row.report.step_digest
        assert {each.calls for each in row.profiles["torch"][0].kernels if each.name == "aten::tanh"} == {3}
