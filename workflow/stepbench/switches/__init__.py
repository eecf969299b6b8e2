"""The switches. Every subclass of `BaseSwitch` that a module of this folder defines is one.

The functions here take all the switches of a point through one stage.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stepbench import discovery
from stepbench.errors import Unsupported
from stepbench.switches.base import BaseSwitch, Setup, StepOptions

if TYPE_CHECKING:
    import torch


@functools.cache
def every() -> tuple[BaseSwitch, ...]:
    return tuple(sorted(discovery.instances(__name__, BaseSwitch), key=lambda switch: switch.position))


@functools.cache
def of_scripts() -> tuple[BaseSwitch, ...]:
    return tuple(switch.for_scripts() for switch in every() if switch.has_script_form)


def prepare_process(setup: Setup, device: torch.device) -> None:
    for switch, value in setup.switches:
        switch.require(value, device)
        switch.prepare_process(value, device)


def configure_torch(setup: Setup, device: torch.device) -> None:
    for switch, value in setup.switches:
        switch.require(value, device)
        switch.configure_torch(value, device)


def apply_to_model(model: torch.nn.Module, setup: Setup) -> None:
    for switch, value in setup.switches:
        switch.apply_to_model(value, model, setup)


def step_options(setup: Setup) -> StepOptions:
    options = StepOptions()
    for switch, value in setup.switches:
        switch.apply_to_step(value, options)
    return options


def late_refusal(setup: Setup, error: Exception, warned: list[str]) -> Unsupported | None:
    """Gives the error to report in place of one that a switch has caused."""
    for switch, value in setup.switches:
        if why := switch.late_refusal(value, str(error), warned):
            return Unsupported(f"{switch.name}: {why}")
    return None


@contextmanager
def refusals_as_unsupported(setup: Setup) -> Iterator[None]:
    """Wraps a first step, in which torch finds out what it cannot do and gives its reasons as warnings."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            yield
        except RuntimeError as error:
            if refusal := late_refusal(setup, error, [str(each.message) for each in caught]):
                raise refusal from error
            raise
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
