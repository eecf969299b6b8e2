"""What a point's places in memory cost must not be the same in each of its runs."""

import re
from pathlib import Path

import pytest

from sweeps import measure, plan_planted, plan_script

SCRIPT = """
import torch
model = torch.nn.Linear(128, 128)
print("its matrix lies at", model.weight.data_ptr() % 4096)
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.ones(1, 128)).sum().backward()
    optimizer.step()
"""


def places_in_the_runs_of(plan):
    measure(plan)
    logs = [each.read_text() for each in Path("results/runs").glob("*-r*/*/rank-0.log")]
    assert len(logs) == 7
    return {re.search(r"its matrix lies at (\d+)", log)[1] for log in logs}


@pytest.mark.slow
def test_forked_runs_put_their_data_at_different_places():
    assert len(places_in_the_runs_of(plan_planted({"a": {}}, {"steps": 2}, repeats=7))) > 3


@pytest.mark.slow
def test_a_scripts_runs_put_their_data_at_different_places():
    Path("train.py").write_text(SCRIPT)
    assert len(places_in_the_runs_of(plan_script("python train.py", repeats=7))) > 3
