"""Races of real processes: scripts, commands and a built-in model."""

import re
import sys
from pathlib import Path

import pytest

from stepbench.report.build import write_report
from stepbench.store import Store, log_path
from sweeps import plan_experiment, plan_script, stepbench, sweep, table

LEARNS = """\
import logging, sys, time, torch
logging.basicConfig(filename="train.log", level="INFO")
rate, delay_s = map(float, sys.argv[1:])
torch.manual_seed(0)
model, data = torch.nn.Linear(8, 1), torch.Generator().manual_seed(1)
optimizer = torch.optim.SGD(model.parameters(), rate)
print("first:", torch.rand(1).item(), torch.rand(1, generator=data).item())
for step in range(1, 61):
    x = torch.randn(64, 8, generator=data)
    loss = torch.nn.functional.mse_loss(model(x), 10 + x[:, :1])
    assert loss.isfinite(), f"the loss is {loss.item()}"
    loss.backward()
    optimizer.step(), optimizer.zero_grad(), time.sleep(delay_s)
    if step % 10 == 0:
        logging.info(f"step {step}: val loss {loss.item():.4f}")
torch.save(model.state_dict(), "model.pt")
"""
PRINTS = """\
import random, sys, time
random.seed(0)
for step in range(1, 1000):
    time.sleep(0.02)
    print("accuracy", step * float(sys.argv[1]) + random.random() / 10)
    assert step < 5 or float(sys.argv[1]), "the loss is nan"
"""


@pytest.mark.slow
def test_slower_steps_that_learn_fast_win_and_the_checkpoint_stays():
    Path("train.py").write_text(LEARNS)
    Path("model.pt").write_text("mine")
    commands = ["python train.py 0.02 0.02", "python train.py 0.2 0.03"]
    done = stepbench("race", *commands, "--seeds=2", "--target=20")
    said = re.search(
        r"is (\S+)x as fast as '0.02 0.02' in reaching the target loss of 20 .95% interval (.*?)\)",
        done.stdout,
    )
    assert done.returncode == 0 and said and float(said[1]) > 1, done.stdout
    assert re.search(rf"0.2 0.03 .* {said[1]} +{said[2]} ", done.stdout), "the table has the same figures"
    # The loss is about 101 (1 - 2 rate) ** (2 (step - 1)).
    assert [round(float(row["steps_to_target"]) / 3) for row in table("summary")] == [7, 1]
    firsts = [
        re.search("first: (.*)", each.read_text())[1].split() for each in Path("results/runs").rglob("*.log")
    ]
    assert len(firsts) == 4 and all(len(set(draws)) == 2 for draws in zip(*firsts, strict=True))
    assert Path("model.pt").read_text() == "mine" and list(Path("results/plots").glob("*-race.svg"))


@pytest.mark.slow
def test_a_logged_metric_agrees_with_the_log_and_a_run_that_diverges_is_a_result():
    Path("train.py").write_text(LEARNS)
    variants = {"sound": {"rate": 0.02}, "wild": {"rate": 50}}
    keys = dict(variants=variants, target=10, metric="val loss")
    sound, wild = sweep(plan_script("python train.py {rate} 0", {"steps": "auto"}, **keys)).values()
    readings = re.findall(r"step (\d+): val loss (.*)", log_path(sound.runs[0][1].folder, 0).read_text())
    assert sound.race.median("steps") == next(int(step) for step, loss in readings if float(loss) <= 10)
    assert (wild.status, wild.curves[1].ending, wild.race.reached) == ("ok", "diverged", [])


@pytest.mark.slow
def test_commands_race_by_what_they_print_and_are_ended_in_time():
    Path("train.py").write_text(PRINTS)
    variants = {"slow": {"gain": 1}, "fast": {"gain": 4}, "never": {"gain": 0.01}, "wild": {"gain": 0}}
    settings = {"command": [sys.executable, "train.py", "{gain}"]}
    keys = dict(variants=variants, target=12, metric="accuracy", length="1s", repeats=3)
    slow, fast, never, wild = sweep(plan := plan_experiment("command", settings=settings, **keys)).values()
    assert (
        fast.speedup.ratio > 1 and never.speedup.low == 0 and slow.curves[1].values != slow.curves[2].values
    )
    assert (wild.status, wild.curves[1].ending) == ("ok", "diverged")
    write_report(plan, Store())
    assert "'never' does not reach the target accuracy of 12" in Store().summary.read_text()
    assert [bool(row["speedup"]) for row in table("summary")] == [True, True, False, False]
    assert [bool(row["time_to_target_s"]) for row in table("runs")] == [True] * 6 + [False] * 6


@pytest.mark.slow
def test_a_matrix_of_a_built_in_model_names_the_cheapest_way_there():
    settings = {"model": "tiny", "data": "sample", "seq_len": 32, "warmup_steps": 1, "steps": 30}
    keys = dict(settings=settings, matrix={"lr": [1e-4, 1e-3]}, target="baseline", repeats=3)
    plan = plan_experiment("bert", **keys)
    for point in plan.points.values():
        point.price_per_hour = 2
    slow, fast = sweep(plan).values()
    assert fast.race.median("steps") < slow.race.median("steps") and len(fast.race.finishes) == 2
    write_report(plan, Store())
    assert "The cheapest way there is 'lr=0.001'" in Store().summary.read_text()


@pytest.mark.slow
def test_a_script_that_ends_with_a_status_other_than_zero_has_not_finished():
    Path("train.py").write_text(LEARNS + "raise SystemExit(1)")
    (row,) = sweep(plan_script("python train.py 0.02 0", {"steps": "auto"}, target=10, repeats=1)).values()
    assert row.status == "crashed" and row.reason.startswith("exit status 1")


def test_a_metric_that_is_never_printed_is_no_crash():
    settings = {"command": ["echo", "accuracy 3"]}
    (row,) = sweep(plan_experiment("command", settings=settings, target=1, metric="wer", repeats=1)).values()
    assert row.status == "no_metric" and "printed no value of `metric`" in row.reason
