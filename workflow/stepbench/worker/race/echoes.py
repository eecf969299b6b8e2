"""Prints a metric that a script only logs elsewhere, so that a race finds it in the run's output."""

from __future__ import annotations

import logging
import os
import re
from typing import Any

from stepbench.worker.attach.imports import Imports, Run, replace

_TENSORBOARD_WRITERS = ("torch.utils.tensorboard.writer", "tensorboardX.writer")


def echo_the_metric(imports: Imports, pattern: str) -> None:
    """Covers TensorBoard's scalars, and the files of Python's `logging`."""
    metric = re.compile(pattern)

    def echoing_scalars(add_scalar: Run) -> Run:
        def added(writer: object, tag: str, scalar_value: Any, *args: Any, **kwargs: Any) -> Any:
            if metric.search(f"{tag}: 0.5"):  # Reading any other value might wait for a GPU.
                _echo(f"{tag}: {float(scalar_value)}")
            return add_scalar(writer, tag, scalar_value, *args, **kwargs)

        return added

    def echoing_records(emit: Run) -> Run:
        def emitted(handler: logging.Handler, record: logging.LogRecord) -> None:
            emit(handler, record)
            if metric.search(message := record.getMessage()):
                _echo(message)

        return emitted

    replace(logging.FileHandler, "emit")(echoing_records)
    for name in _TENSORBOARD_WRITERS:
        imports.after(name, lambda module: replace(module.SummaryWriter, "add_scalar")(echoing_scalars))


def _echo(text: str) -> None:
    os.write(1, f"\n{text}\n".encode(errors="replace"))
