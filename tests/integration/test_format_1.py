"""tests/support/format_1 is a results folder as the first release wrote it. It is never written again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.data.shards import Features
from stepbench.programs.matching import key
from stepbench.store import Store
from stepbench.training import checkpoints
from stepbench.training.lamb import initial_state
from sweeps import SUPPORT, plan_config, shell, stepbench

STORED = SUPPORT / "format_1"


@pytest.fixture(autouse=True)
def a_copy():
    shutil.copytree(STORED, "results")


def test_every_result_opens_and_gives_the_columns_it_gave():
    assert not StoredResults.read(Store().latest_plan(), Store()).due()
    shutil.rmtree("results/tables")
    done = stepbench("report")
    assert done.returncode == 0, done.stdout
    tables = sorted(STORED.glob("tables/*.csv"))
    assert len(tables) > 3
    for path in tables:
        then, now = pd.read_csv(path), pd.read_csv(Path("results/tables", path.name))
        assert set(then) <= set(now)
        if "recommended" in then:  # now `true` or empty
            now["recommended"] = now["recommended"].notna()
        # Sentences may be worded anew.
        kept = [
            name
            for name in then.dropna(axis=1, how="all")
            if not any(" " in str(cell) for cell in then[name])
        ]
        pd.testing.assert_frame_equal(now[kept], then[kept], obj=path.name)
    assert stepbench("compare", str(STORED), "results").returncode == 2  # single runs cannot be judged
    assert "Format 1" in Path("compare.html").read_text()


def test_a_commands_points_match_those_of_today():
    script = shell("echo ips: 5; [ {n} = 1 ] || { echo CUDA out of memory; exit 1; }")
    plan = plan_config(
        {"experiments": {"script": {"workload": "command", "settings": script, "matrix": {"n": [1, 2]}}}}
    )
    then = Store().latest_plan()
    stored = [key(then, point) for point in then.points.values() if point.workload == "command"]
    assert [key(plan, point) for point in plan.points.values()] == stored and len(set(stored)) == 2


def test_runs_without_rounds_keep_their_unpaired_interval():
    row = judge(StoredResults.read(Store().latest_plan(), Store()))[0].rows[1]
    then = pd.read_csv(STORED / "tables/summary.csv").iloc[1]
    assert (row.speedup.low, row.speedup.high) == pytest.approx((then.speedup_low, then.speedup_high))
    assert row.speedup.rounds == 0


def test_features_open():
    (folder,) = Path("results/features").iterdir()
    features = Features(folder)
    rows = features.take(np.arange(len(features)))
    assert rows["tokens"].shape[1] == 16 and set(rows["tokens"][:, 0]) == {2}  # [CLS]


def test_a_checkpoint_opens():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        optimizer.state[parameter] = initial_state(parameter.detach().zero_(), True, False)
    checkpoints.load(min(Path("results/checkpoints").glob("*.safetensors")), model, optimizer)
    assert model[0].weight.all() and optimizer.state[model[0].weight]["exp_avg_sq"].any()
