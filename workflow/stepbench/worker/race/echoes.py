"""Prints a metric that a script only logs elsewhere, so that a race finds it in the run's output."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stepbench.worker.attach.imports import Imports, Run, replace

_LOGGERS = (
    ("torch.utils.tensorboard.writer", "SummaryWriter", "add_scalar"),
    ("tensorboardX.writer", "SummaryWriter", "add_scalar"),
    ("lightning.fabric.loggers.csv_logs", "CSVLogger", "log_metrics"),
    ("lightning_fabric.loggers.csv_logs", "CSVLogger", "log_metrics"),
    ("mlflow", "", "log_metric"),
    ("mlflow", "", "log_metrics"),
)
"""Lists functions, by module and class, that take a name and a value, or a mapping of names to values."""
_ARGUMENTS = ("tag", "key", "metrics", "data", "scalar_value", "value")
"""Lists their names for those arguments, in order."""


def echo_the_metric(imports: Imports, pattern: str) -> None:
    """Covers the functions in `_LOGGERS`, W&B, and the files of Python's `logging`."""
    metric = re.compile(pattern)

    def echoing_values(log: Run, is_a_method: bool = False) -> Run:
        def logged(*args: Any, **kwargs: Any) -> Any:
            by_name = (kwargs[name] for name in _ARGUMENTS if name in kwargs)
            for name, value in _named_values([*args[is_a_method:], *by_name]):
                if metric.search(f"{name}: 0.5"):  # Reading any other value might wait for a GPU.
                    _echo_a_number(name, value)
            return log(*args, **kwargs)

        return logged

    def echoing_records(emit: Run) -> Run:
        def emitted(handler: logging.Handler, record: logging.LogRecord) -> None:
            emit(handler, record)
            with suppress(Exception):  # Logging has reported a message that it cannot format, and goes on.
                if metric.search(message := record.getMessage()):
                    _echo(message)

        return emitted

    def of_a_logger(module: str, kind: str, function: str) -> None:
        def wrap(found: Any) -> None:
            owner = getattr(found, kind) if kind else found
            replace(owner, function)(lambda log: echoing_values(log, is_a_method=bool(kind)))

        imports.after(module, wrap)

    def of_wandb(wandb: Any) -> None:
        """A run that is switched off gets a `log` of its own, which `init` also puts into the module."""

        @replace(wandb, "init")
        def _(init: Run) -> Run:
            def begun(*args: Any, **kwargs: Any) -> Any:
                run = init(*args, **kwargs)
                wandb.log = run.log = echoing_values(run.log)
                return run

            return begun

    replace(logging.FileHandler, "emit")(echoing_records)
    imports.after("wandb", of_wandb)
    for logger in _LOGGERS:
        of_a_logger(*logger)


def _named_values(arguments: list[Any]) -> list[tuple[str, Any]]:
    for place, argument in enumerate(arguments):
        if isinstance(argument, str) and arguments[place + 1 :]:
            return [(argument, arguments[place + 1])]
        if isinstance(argument, Mapping):
            return [each for name, value in argument.items() for each in _flattened(str(name), value)]
    return []


def _flattened(name: str, value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        return [(name, value)]
    return [each for key, inner in value.items() for each in _flattened(f"{name}/{key}", inner)]


def _echo_a_number(name: str, value: Any) -> None:
    try:
        number = float(value)
    except (TypeError, ValueError):  # It is a picture or a table of that name.
        return
    _echo(f"{name}: {number}")


def _echo(text: str) -> None:
    os.write(1, f"\n{text}\n".encode(errors="replace"))
