"""A race's metric is printed when a script only hands it to a tracker."""

import logging
import sys
from types import SimpleNamespace

from stepbench.readers.race_metric import pattern_of
from stepbench.worker.race.echoes import echo_the_metric


def test_a_trackers_values_are_printed_if_they_are_the_metric_and_still_reach_the_tracker(monkeypatch, capfd):
    got = []

    def log(*args, **kwargs):
        got.append(args)

    wandb = SimpleNamespace(init=lambda: SimpleNamespace(log=log))
    modules = {"wandb": wandb, "mlflow": (mlflow := SimpleNamespace(log_metric=log, log_metrics=log))}
    monkeypatch.setattr(logging.FileHandler, "emit", logging.FileHandler.emit)
    imports = SimpleNamespace(after=lambda name, act: name in modules and act(modules[name]))
    echo_the_metric(imports, pattern_of("val loss"))
    run = wandb.init()
    wandb.log({"val": {"loss": 1.5}, "train_loss": 9}, step=3)
    run.log({"val_loss": sys})
    mlflow.log_metric(key="val_loss", step=4, value=0.5)
    mlflow.log_metrics(metrics={"val/loss": 0.25})
    assert capfd.readouterr().out.split("\n\n") == ["\nval/loss: 1.5", "val_loss: 0.5", "val/loss: 0.25\n"]
    assert len(got) == 4
