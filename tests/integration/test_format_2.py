"""tests/support/format_2 is a results folder as the second release wrote it, less its logs.

It is never written again. It holds a script with parity and profiles, a class with checkpoints, BERT on real
text, a command and a search.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from stepbench.analysis.stored_results import StoredResults
from stepbench.data.shards import Features
from stepbench.programs.matching import key
from stepbench.store import Store
from stepbench.training import checkpoints
from stepbench.training.lamb import initial_state
from sweeps import SUPPORT, plan_experiment, stepbench

STORED = SUPPORT / "format_2"


@pytest.fixture(autouse=True)
def a_copy():
    shutil.copytree(STORED, "results")


def test_every_result_opens_and_gives_the_columns_it_gave():
    progress = StoredResults.read(Store().latest_plan(), Store())
    assert len(progress.attempts) == len(list(STORED.rglob("result.json"))) and not progress.damaged
    shutil.rmtree("results/tables")
    shutil.rmtree("results/best")
    done = stepbench("report")
    assert done.returncode == 0, done.stdout
    tables = sorted(STORED.glob("tables/*.csv"))
    assert len(tables) == 8
    for path in tables:
        then, now = pd.read_csv(path), pd.read_csv(Path("results/tables", path.name))
        assert set(then) <= set(now)
        # Sentences may be worded anew.
        kept = [name for name in then if not any(" " in str(cell) for cell in then[name])]
        pd.testing.assert_frame_equal(now[kept], then[kept], obj=path.name)
    assert Path("results/best/search.yaml").read_text() == (STORED / "best/search.yaml").read_text()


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


def test_its_points_are_matched_with_those_of_a_sweep_of_today():
    then = Store().latest_plan()
    Path("train.py").touch()
    Path("words.txt").write_text("One sentence.\nAnd another.\n")
    Path("vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\none\n")
    datasets = {"words": {"kind": "text", "path": "words.txt", "tokenizer": "vocab.txt"}}
    for experiment in (each for each in then.experiments if each.workload in ("script", "command", "bert")):
        for point in (then.points[member.point] for member in experiment.members):
            roles = {name: role for name, role in point.own_settings.items() if role == "switch"}
            now = plan_experiment(experiment.workload, datasets=datasets, settings=point.asked, roles=roles)
            assert [key(now, each) for each in now.points.values()] == [key(then, point)]
